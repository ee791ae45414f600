// A Compose template is the `docker` template with the builder's disk: the project's files, and its images in Docker's store.
import { z } from 'zod'
import type { BuildTemplate, Definition } from '../../protocol/templates.ts'
import { programOf } from '../relay/commands.ts'
import { AUTH_FILE, buildImage, SCRATCH } from './buildah.ts'
import { readFile, textOf } from './context.ts'
import { cleanText } from './dockerfile.ts'
import { BuildFailure, CONTEXT } from './order.ts'
import type { Profile } from './profile.ts'
import type { Workshop } from './workshop.ts'

const READY_FILE = '/run/compose.ready'

const Build = z.looseObject({
  context: z.string().default(CONTEXT),
  dockerfile: z.string().default('Dockerfile'),
  dockerfile_inline: z.string().optional(),
  args: z.record(z.string(), z.string().nullable()).default({}),
  target: z.string().optional(),
})
const Service = z.object({
  image: z.string().optional(),
  build: Build.optional(),
  depends_on: z.record(z.string(), z.unknown()).default({}),
})
type Service = z.infer<typeof Service>
const Project = z.object({ name: z.string(), services: z.record(z.string(), Service).default({}) })

/**
 * Docker listens on a published port before its container does, and `--wait` fails for a service that has done its job and
 * exited. So each container is looked at: it must be healthy, and listen on one of the ports that it publishes.
 */
const UP = `set -eu
until curl -fs --unix-socket /run/docker.sock http://docker/_ping >/dev/null; do sleep 0.2; done
docker compose "$@" --progress quiet up --detach --no-build --pull never 2>&1
containers=$(docker ps --all --quiet --filter label=com.docker.compose.project)
format='{{.Name}} {{.State.Status}}-{{.State.ExitCode}}-{{if .State.Health}}{{.State.Health.Status}}{{end}} {{.State.Pid}}'
format="$format"'{{range $port, $_ := .HostConfig.PortBindings}} {{$port}}{{end}}'
listens() {
  pid=$1 verdict=0
  shift
  for port; do
    [ "\${port#*/}" = tcp ] || continue
    grep -qsE "$(printf ':%04X [0:]+ 0A' "\${port%/*}")" "/proc/$pid/net/tcp" "/proc/$pid/net/tcp6" && return
    verdict=1
  done
  return $verdict
}
while :; do
  awaited=
  docker inspect --format "$format" $containers >/run/compose.states
  while read -r name state pid ports; do
    case $state in
    exited-0-*) ;;
    running-*-unhealthy | exited-* | dead-*) docker logs --tail 10 "$name" 2>&1; echo "The container \${name#/} has failed ($state)."; exit 1 ;;
    running-*- | running-*-healthy) listens "$pid" $ports || awaited="$awaited \${name#/}" ;;
    *) awaited="$awaited \${name#/}" ;;
    esac
  done </run/compose.states
  [ -n "$awaited" ] || break
  [ "$awaited" = "\${told:-}" ] || echo "Waiting for\${awaited}"
  told=$awaited
  sleep 1
done
touch ${READY_FILE}`

function profileOf(flags: string[], { readyPort, readyCommand, readyTimeoutSeconds }: BuildTemplate): Profile {
  const { script, argv = ['bash', '-c', script ?? ':'] } = programOf(readyCommand)
  const user = 'root'
  return {
    format: 1,
    user: 'user',
    workdir: CONTEXT,
    services: [
      {
        name: 'compose',
        command: { argv: ['sh', '-c', UP, 'catnap-compose', ...flags], cwd: CONTEXT, user },
        port: 0,
        restart: 'on-failure',
      },
      { name: 'docker', command: { argv: ['/usr/lib/catnap/dockerd'], user }, port: 0, restart: 'always' },
    ],
    ready: {
      ports: readyPort ? [readyPort] : [],
      command: { argv: ['sh', '-c', `[ -e ${READY_FILE} ] && exec "$@"`, 'catnap-ready', ...argv] },
      timeoutMs: readyTimeoutSeconds * 1000,
    },
  }
}

async function allowInsecure(workshop: Workshop): Promise<void> {
  const hosts = Object.entries(workshop.shift.order.build.registries).flatMap(([host, { insecure }]) =>
    insecure ? host : [],
  )
  if (hosts.length === 0) return
  await workshop.write('/etc/docker/daemon.json', () => JSON.stringify({ 'insecure-registries': hosts }))
  const reload =
    'kill -HUP "$(cat /run/docker.pid)"; until curl -fs --unix-socket /run/docker.sock http://docker/info | grep -qF "$1"; do sleep 0.2; done'
  await workshop.read('allow the insecure registries', [
    'timeout',
    '60',
    'sh',
    '-c',
    reload,
    'catnap-reload',
    hosts[0] ?? '',
  ])
}

/** Left to itself, Compose also reads the override file beside one of its usual names. */
async function overrideOf(workshop: Workshop, file: string): Promise<string[]> {
  const [, stem] = /^(.*\/(?:docker-)?compose)\.ya?ml$/.exec(file) ?? []
  if (!stem) return []
  const script = 'for file in "$1.override.yml" "$1.override.yaml"; do [ ! -f "$file" ] || exec printf %s "$file"; done'
  const found = await workshop.read('look for an override file', ['sh', '-c', script, 'catnap-look', stem])
  return found ? [found] : []
}

/** A service may be built FROM the image of one that it depends on. */
function inOrder(services: Record<string, Service>): [string, Service][] {
  const seen = new Set<string>()
  const visit = (name: string): [string, Service][] => {
    const service = services[name]
    if (!service || seen.has(name)) return []
    seen.add(name)
    return [...Object.keys(service.depends_on).flatMap(visit), [name, service]]
  }
  return Object.keys(services).flatMap(visit)
}

function warningsOf([name, { build }]: [string, Service]): string[] {
  return Object.keys(build ?? {})
    .filter((key) => !Object.hasOwn(Build.shape, key))
    .map((key) => `The service ${name}: "build.${key}" is not supported, and was ignored.`)
}

export async function buildCompose(
  workshop: Workshop,
  definition: Definition,
  warn: (warnings: string[]) => void,
): Promise<void> {
  const { build } = workshop.shift.order
  const file = `${CONTEXT}/${typeof definition === 'string' ? 'compose.yaml' : definition.path}`
  const text = await textOf(workshop, definition)
  await workshop.write(file, () => text, 'write the Compose file')
  const flags = [file, ...(await overrideOf(workshop, file))].flatMap((each) => ['--file', each])
  const compose = ['env', '-C', CONTEXT, 'docker', 'compose', ...flags]
  const config = await workshop.read('read the Compose file', [...compose, 'config', '--format=json'])
  // It prints what could be read again, with each "$" doubled.
  const project = Project.parse(JSON.parse(config.replaceAll('$$', '$')))
  const services = inOrder(project.services)
  if (services.length === 0) throw new BuildFailure('The Compose file has no services.')
  warn(services.flatMap(warningsOf))

  await allowInsecure(workshop)
  const made = new Set<string>()
  for (const [index, [name, service]] of services.entries()) {
    if (!service.build) continue
    const { context, dockerfile: path, dockerfile_inline: inline, args, target } = service.build
    const absolute = path.startsWith('/') ? path : `${context}/${path}`
    const built = await buildImage(workshop, {
      name: `service-${index}`,
      title: `The Dockerfile of the service ${name}`,
      dockerfile: inline === undefined ? await readFile(workshop, absolute) : cleanText(inline),
      context,
      ignoreFile: `${absolute}.dockerignore`,
      args: Object.fromEntries(
        Object.entries(args).flatMap(([variable, value]) => (value === null ? [] : [[variable, value]])),
      ),
      target,
    })
    const image = service.image ?? `${project.name}-${name}`
    made.add(image)
    const tagged = /:[^/]*$/.test(image) ? image : `${image}:latest`
    const give = 'buildah tag "$1" "$2" && buildah push --quiet "$1" "docker-daemon:$2"'
    await workshop.do(`give Docker the image of ${name}`, ['sh', '-c', give, 'catnap-give', built, tagged])
  }
  for (const image of new Set(services.flatMap(([, service]) => service.image ?? [])).difference(made))
    await workshop.do(`pull ${image}`, ['docker', 'pull', '--', image])

  await workshop.write('/.catnap/template.json', () => JSON.stringify(profileOf(flags, build)))
  const tidy = `rm -rf ${SCRATCH} ${AUTH_FILE}; chown -R root: /.catnap /etc/docker /etc/containers`
  await workshop.read('tidy its disk', ['sh', '-c', tidy])
}
