// Brings the workspace of a sandbox that is used again to a ref.
import { DEFAULT_WORKSPACE, type GitSource } from '../../protocol/source.ts'
import type { GuestOrder } from '../relay/commands.ts'
import { gitAccessOf, PREAMBLE, toScript } from './fetch.ts'

/**
 * What git ignores stays, such as installed packages. Other changes go to the stash, and no branch moves. No hook
 * runs, since the last agent may have written one.
 */
const FETCH = `${PREAMBLE}need git
origin=$3 ref=$4 depth=$5
export GIT_TERMINAL_PROMPT=0
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c user.name=catnap -c user.email=catnap@localhost "$@"; }
[ -e .git ] || git init --quiet
# A git that was killed with its run leaves these.
rm -f .git/*.lock .git/refs/*.lock .git/refs/*/*.lock .git/refs/*/*/*.lock .git/logs/refs/*.lock
git config remote.origin.url "$url"
[ -z "$authorization" ] || git config "http.$origin/.extraHeader" "Authorization: $authorization"
commit=FETCH_HEAD
if ! refusal=$(git fetch --quiet \${depth:+"--depth=$depth"} origin "$ref" 2>&1); then
  # A server takes no short hash, and some no hash at all.
  case $ref in *[!0-9a-f]*) echo "$refusal" >&2; exit 1 ;; esac
  git fetch --quiet origin
  commit=$(git rev-parse -q --verify "$ref^{commit}") || { echo "$refusal" >&2; exit 1; }
fi
commit=$(git rev-parse "$commit^{commit}")
if git rev-parse -q --verify HEAD >/dev/null; then
  git stash push --quiet --include-untracked --message 'Left by an earlier run' || true
fi
git checkout --quiet --force --detach "$commit"`

export function toRefetch(
  { git, path = DEFAULT_WORKSPACE }: { git: GitSource; path?: string },
  id: string,
): GuestOrder {
  const { ref = 'HEAD', depth } = git
  return toScript({ git, path }, [FETCH, 'catnap-fetch', path, ...gitAccessOf(git), ref, String(depth ?? '')], id)
}
