// Fills a new sandbox's workspace. The sandbox does it itself, so its network policy holds, and the trace shows it.
import { toBase64, toBytes } from '../../protocol/bytes.ts'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import { ExecResult } from '../../protocol/exec.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { placeholderOf } from '../../protocol/secrets.ts'
import { DEFAULT_WORKSPACE, type GitSource, type Source, type TarballSource } from '../../protocol/source.ts'
import { type GuestOrder, toRun } from '../relay/commands.ts'
import { performToEnd } from '../relay/operation.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import type { RecordStore } from '../sandboxes/record.ts'

const SHOWN_LENGTH = 1000
/** The exit status of a script whose user may not make the folder. It has printed that user's ids. */
const NEEDS_FOLDER = 177
const MAKE_FOLDER = 'mkdir -p "$1" && chown "$2" "$1"'

export const PREAMBLE = `set -eu
need() { command -v "$1" >/dev/null || { echo "the sandbox's image has no $1" >&2; exit 1; }; }
case $1 in "~/"*) folder=\${PWD%/}/\${1#??} ;; *) folder=$1 ;; esac
url=$CATNAP_SOURCE_URL authorization=$2
mkdir -p "$folder" || { echo "$(id -u):$(id -g)"; exit ${NEEDS_FOLDER}; }
cd "$folder"
`

/**
 * The folder may have the files of a template or a checkpoint, such as installed packages. Those that the repository has are
 * replaced, as is .git, since the originals stay where they came from. On a mount they would be lost.
 */
const CLONE = `${PREAMBLE}need git
origin=$3 branch=$4 other=$5 depth=$6
shift 6
for mount; do
  case $(pwd -P)/.git/ in "$mount"/*)
    [ ! -e .git ] || { echo "the mount at $mount has a repository in $folder already; leave the source out, or give it another path" >&2; exit 1; }
  esac
done
export GIT_TERMINAL_PROMPT=0
header=\${authorization:+"http.$origin/.extraHeader=Authorization: $authorization"}
if [ -n "$branch" ] && [ -n "$other" ]; then
  if git \${header:+-c "$header"} ls-remote --exit-code -- "$url" "refs/heads/$branch" "refs/tags/$branch" >/dev/null 2>&1
  then other=; else branch=; fi
fi
git clone --quiet --no-checkout \${depth:+"--depth=$depth"} \${branch:+"--branch=$branch"} \\
  \${header:+--config "$header"} -- "$url" .catnap-clone
rm -rf .git
mv .catnap-clone/.git .
rmdir .catnap-clone
if [ -n "$other" ]; then
  if ! commit=$(git rev-parse -q --verify "$other^{commit}"); then
    git fetch --quiet \${depth:+"--depth=$depth"} origin "$other"
    commit=FETCH_HEAD
  fi
  git checkout --quiet --force --detach "$commit"
elif git rev-parse -q --verify HEAD >/dev/null; then
  git reset --quiet --hard
fi`

const UNPACK = `${PREAMBLE}need tar
strip=$3 archive=$folder/.catnap-archive
trap 'rm -f "$archive"' EXIT
if command -v curl >/dev/null; then
  curl --fail --silent --show-error --location --globoff \${authorization:+-H "Authorization: $authorization"} -o "$archive" "$url"
else
  need wget
  wget -q \${authorization:+--header "Authorization: $authorization"} -O "$archive" "$url"
fi
tar -xf "$archive" -o \${strip:+"--strip-components=$strip"}`

export function basicCredentials(username: string, secret: string): string {
  return toBase64(toBytes(`${username}:${placeholderOf(secret)}`))
}

/** The value of git's Authorization header, and the origin that gets it. */
export function gitAccessOf({ url, secret, username = 'x-access-token' }: GitSource): [string, string] {
  const { protocol, host } = new URL(url)
  return [secret ? `Basic ${basicCredentials(username, secret)}` : '', `${protocol}//${host}`]
}

/** `words` are a script and its arguments. */
export function toScript({ git, tarball, path }: Source, words: string[], id: string, user?: string): GuestOrder {
  // The URL may have a token, and the trace shows arguments.
  const env = { CATNAP_SOURCE_URL: (git ?? tarball)?.url ?? '' }
  const command = { cmd: ['sh', '-c', ...words], cwd: isAtHome(path) ? '~' : '/', env, user }
  return toRun('exec', { ...command, timeoutSeconds: LIMITS.sourceSeconds }, id)
}

function isAtHome(path = DEFAULT_WORKSPACE): boolean {
  return path.startsWith('~')
}

/** The placeholder stays in the repository's configuration, so later fetches and pushes have the secret too. */
function cloning(path: string, git: GitSource): string[] {
  const { ref = '', depth } = git
  const name = ref.replace(/^refs\/(heads|tags)\//, '')
  // A short hash could also be the name of a branch, such as 20240101.
  const branch = /^(refs\/|HEAD$|[0-9a-f]{40,64}$)/.test(name) ? '' : name
  const other = branch === '' || /^[0-9a-f]{7,}$/.test(ref) ? ref : ''
  return [CLONE, 'catnap-clone', path, ...gitAccessOf(git), branch, other, String(depth ?? '')]
}

function unpacking(path: string, { secret, stripComponents }: TarballSource): string[] {
  const authorization = secret ? `Bearer ${placeholderOf(secret)}` : ''
  return [UNPACK, 'catnap-unpack', path, authorization, String(stripComponents || '')]
}

export async function fetchSource(store: RecordStore, link: HostLink, source: Source): Promise<void> {
  const { git, tarball, path = DEFAULT_WORKSPACE } = source
  const { id, volumes, drives } = store.record
  const mounts = [...volumes, ...drives].map((mount) => mount.path)
  const script = git ? [...cloning(path, git), ...mounts] : tarball ? unpacking(path, tarball) : []
  const failed = (cause: string): ApiError =>
    new ApiError(
      'source_failed',
      `The ${git ? 'repository could not be cloned' : 'tarball could not be unpacked'}: ${cause}`,
    )
  const run = async (letter: string, words: string[], user?: string): Promise<ExecResult> => {
    // By an id of its own, so that a create which is taken up again joins it.
    const order = toScript(source, words, `pr${letter}${id.slice(3)}`, user)
    const result = await performToEnd(store, link, order).catch((error: unknown) => {
      throw hasCode(error, 'invalid_request') ? failed(error.message) : error
    })
    return ExecResult.parse(result)
  }
  let last = await run('a', script)
  if (last.exitCode === NEEDS_FOLDER && !isAtHome(path)) {
    last = await run('b', [MAKE_FOLDER, 'catnap-folder', path, last.stdout.trim()], 'root')
    if (last.exitCode === 0) last = await run('c', script)
  }
  const { exitCode, reason, stderr } = last
  if (exitCode !== 0)
    throw failed(`${reason === 'exited' ? '' : `it ended by ${reason}. `}${stderr.trim().slice(-SHOWN_LENGTH)}`)
}
