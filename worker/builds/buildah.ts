// What a build does with buildah, in its builder.
import { basicCredentials } from '../source/fetch.ts'
import { lineOfStep, STEP } from './dockerfile.ts'
import { BuildFailure } from './order.ts'
import { BASE_LABEL, type Image, parseImage, type Profile } from './profile.ts'
import type { Workshop } from './workshop.ts'

export const SCRATCH = '/var/tmp/catnap'
export const IMAGE_FILE = `${SCRATCH}/image.erofs`
export const AUTH_FILE = '/root/.docker/config.json'

/**
 * Copying the base's files into buildah's store would take minutes under emulation. So catnap/base is an image of one
 * small layer, which has the base's hash, and the files that the builder's own image keeps are mounted over that layer.
 */
const OFFER_BASE = `set -eu
serial=$(grep -lx image /sys/block/*/serial)
device=\${serial%/serial}
mkdir -p /run/image
mountpoint -q /run/image || mount -t erofs -o ro "/dev/\${device##*/}" /run/image
name=localhost/catnap/base hash=$(cat /usr/lib/catnap/base.sha256)
describe() { buildah inspect --type image --format '{{index .OCIv1.Config.Labels "${BASE_LABEL}"}} {{index .OCIv1.RootFS.DiffIDs 0}}' $name; }
known=$(describe 2>/dev/null) || true
if [ "\${known% *}" != "$hash" ]; then
  container=$(buildah from scratch)
  echo "$hash" >"$(buildah mount "$container")/.catnap-base"
  buildah config --label "${BASE_LABEL}=$hash" --env "PATH=/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" "$container"
  buildah commit --quiet --rm --format docker "$container" $name >/dev/null
  known=$(describe)
fi
layer=/var/lib/containers/storage/overlay/\${known#*sha256:}/diff
mountpoint -q "$layer" || mount --bind /run/image/usr/lib/catnap/base "$layer"`

/** The files that go are those that Docker would hide too. The agent writes its own. */
const PACK = `set -eu
container=$(buildah from --pull-never "$1")
trap 'cd /; buildah rm "$container" >/dev/null' EXIT
cd "$(buildah mount "$container")"
rm -rf etc/resolv.conf etc/hostname etc/hosts etc/machine-id .catnap
mkdir .catnap
install -m 644 ${SCRATCH}/template.json .catnap/
cat /usr/share/ca-certificates/mozilla/*.crt >.catnap/authorities.crt
[ -e tmp ] || [ -L tmp ] || mkdir -m 1777 tmp
mkfs.erofs --quiet ${IMAGE_FILE} .`

export interface Job {
  /** Tells it from the build's other jobs. */
  name: string
  /** What errors call the Dockerfile. */
  title: string
  dockerfile: string
  context: string
  /** In place of the context's .dockerignore, if it exists. */
  ignoreFile?: string
  args?: Record<string, string>
  target?: string
  /** For a Dockerfile that was made from another file: the line of that to report. */
  originOf?: (line: number) => number | null
}

/** buildah skips an ignore file's first pattern after a byte order mark. */
const BUILD = `set -eu
context=$1 preferred=$2 copy=$3
shift 3
: >"$copy"
for file in "$preferred" "$context/.containerignore" "$context/.dockerignore"; do
  if [ -e "$file" ]; then sed '1s/^\\xEF\\xBB\\xBF//; s/\\r$//' "$file" >"$copy"; break; fi
done
exec buildah build --ignorefile "$copy" "$@" "$context" 2>&1`

export async function signIn(workshop: Workshop): Promise<void> {
  const registries = Object.entries(workshop.shift.order.build.registries)
  if (registries.length === 0) return
  const auths = registries.flatMap(([host, { username, secret }]) =>
    username && secret
      ? [[host === 'docker.io' ? 'https://index.docker.io/v1/' : host, { auth: basicCredentials(username, secret) }]]
      : [],
  )
  const insecure = registries.flatMap(([host, each]) =>
    each.insecure ? `[[registry]]\nlocation = "${host}"\ninsecure = true\n` : [],
  )
  await workshop.write(AUTH_FILE, () => JSON.stringify({ auths: Object.fromEntries(auths) }))
  await workshop.write('/etc/containers/registries.conf.d/insecure.conf', () => insecure.join(''))
}

export function offerBase(workshop: Workshop): Promise<void> {
  return workshop.do('provide catnap/base', ['sh', '-c', OFFER_BASE])
}

function reasonIn(output: string): string {
  return (
    output
      .match(/^Error: .*/gm)
      ?.at(-1)
      ?.replace(/^Error: (building at STEP ".*?": )?(while running runtime: )?/, '') ?? ''
  )
}

/** Returns the name that the image has in the builder. */
export async function buildImage(workshop: Workshop, job: Job): Promise<string> {
  const { name, title, dockerfile, context, ignoreFile = '', args = {}, target, originOf } = job
  const { buildArgs, secrets } = workshop.shift.order.build
  const [file, tag] = [`${SCRATCH}/${name}.Dockerfile`, `localhost/${name}`]
  await workshop.write(file, () => dockerfile)
  const flags = [
    ['--layers', '--force-rm', '--format=docker', '--jobs=1', '--network=host', '--cgroupns=host'],
    ['--cgroup-manager=cgroupfs', '--cgroup-parent=/commands/build', `--file=${file}`, `--tag=${tag}`],
    target ? [`--target=${target}`] : [],
    Object.entries({ ...args, ...buildArgs }).map(([variable, value]) => `--build-arg=${variable}=${value}`),
    Object.keys(secrets).map((variable) => `--secret=id=${variable},env=${variable}`),
    '--secret=id=catnap-ca,src=/etc/ssl/certs/ca-certificates.crt',
  ].flat()
  const cmd = ['sh', '-c', BUILD, 'catnap-build', context, ignoreFile, `${file}.ignore`, ...flags]
  const { failure, mark, output } = await workshop.run(`build ${name}`, cmd, STEP)
  if (!failure) return tag
  const reason = (reasonIn(output) || `buildah ${failure}`).slice(0, 1000)
  const ownLine = mark === null ? null : lineOfStep(dockerfile, mark)
  const line = ownLine !== null && originOf ? originOf(ownLine) : ownLine
  const where = line === null ? title : `${title}, line ${line}`
  throw new BuildFailure(`${where}: ${mark === null ? '' : `"${mark.replace(STEP, '')}" failed: `}${reason}`, {
    line,
    output,
  })
}

/** A tag is looked up afresh each time. Returns the image's id. */
export async function pullImage(workshop: Workshop, reference: string): Promise<string> {
  if (/^catnap\/base(:latest)?$/.test(reference)) return offerBase(workshop).then(() => 'localhost/catnap/base')
  // buildah refuses a tag beside a digest, where Docker goes by the digest.
  const pinned = reference.replace(/:[^/:@]+@/, '@')
  const pull = `buildah pull --policy=always -- "docker://$1" 2>&1 >${SCRATCH}/pulled`
  await workshop.do(`pull ${reference}`, ['sh', '-c', `mkdir -p ${SCRATCH}; ${pull}`, 'catnap-pull', pinned])
  return (await workshop.read('name the image', ['cat', `${SCRATCH}/pulled`])).trim()
}

export async function inspectImage(workshop: Workshop, name: string): Promise<Image> {
  return parseImage(await workshop.read(`inspect ${name}`, ['buildah', 'inspect', '--type=image', name]))
}

/** Leaves it at `IMAGE_FILE`. */
export async function packImage(workshop: Workshop, image: Image, profile: Profile): Promise<void> {
  await workshop.write(`${SCRATCH}/template.json`, () => JSON.stringify(profile))
  await workshop.do('pack the image', ['sh', '-c', PACK, 'catnap-pack', image.id])
}
