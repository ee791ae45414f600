import { messageOf } from '../../protocol/errors.ts'
import { runErrand } from '../channel/errands.ts'
import type { Link } from '../channel/link.ts'
import type { Logbook } from './logbook.ts'

const TIMEOUT_MS = 60_000
const SHOWN_LENGTH = 500

/** With an index of its own, and none of the user's hooks. It prints each commit that the ref moves to. */
const COMMIT = `set -eu
ref=$1 push=$2
git() { command git -c core.hooksPath=/dev/null -c gc.auto=0 "$@"; }
folder=$(git rev-parse --absolute-git-dir)
if [ "$(git symbolic-ref -q HEAD)" = "$ref" ]; then echo "$ref is checked out" >&2; exit 1; fi
export GIT_INDEX_FILE="$folder/catnap-index" GIT_TERMINAL_PROMPT=0 LC_ALL=C
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
[ ! -e "$folder/index" ] || cp -p "$folder/index" "$GIT_INDEX_FILE"
git add --all
tree=$(git write-tree)
head=$(git rev-parse -q --verify HEAD) || true
last=$(git rev-parse -q --verify "$ref") || true
set -- \${last:-$head}
if [ -n "$last" ] && [ -n "$head" ] && ! git merge-base --is-ancestor "$head" "$last"; then set -- "$last" "$head"; fi
export GIT_AUTHOR_NAME=catnap GIT_AUTHOR_EMAIL=catnap@localhost GIT_COMMITTER_NAME=catnap GIT_COMMITTER_EMAIL=catnap@localhost
save() { commit=$(git commit-tree --no-gpg-sign \${1:+-p "$1"} \${2:+-p "$2"} -m 'Save the workspace' "$tree"); }
commit=\${1:-}
if [ $# != 1 ] || [ "$(git rev-parse "$1^{tree}")" != "$tree" ]; then save "$@"; fi
if [ "$commit" != "$last" ]; then git update-ref "$ref" "$commit"; echo "$commit"; fi
if [ "$push" = true ] && [ "$(cat "$folder/catnap-pushed" 2>/dev/null)" != "$ref $commit" ]; then
  if ! refusal=$(git push --quiet origin "$ref:$ref" 2>&1); then
    case $refusal in *'[rejected]'*) ;; *) echo "$refusal" >&2; exit 1 ;; esac
    # A fork has pushed, or this sandbox before it was rolled back. What they saved stays in the ref's history.
    git fetch --quiet --no-tags origin "+$ref:refs/catnap-origin"
    save "$commit" refs/catnap-origin
    git update-ref -d refs/catnap-origin
    git update-ref "$ref" "$commit"; echo "$commit"
    git push --quiet origin "$ref:$ref"
  fi
  echo "$ref $commit" >"$folder/catnap-pushed"
fi`

/** Commits a workspace to its side ref. The guest runs meanwhile and no change of state is queued, so no call waits for it. */
export class Workspace {
  readonly #link: Link
  readonly #logbook: Logbook
  #committing: Promise<void> | null = null

  constructor(link: Link, logbook: Logbook) {
    this.#link = link
    this.#logbook = logbook
  }

  get isCommitting(): boolean {
    return this.#committing !== null
  }

  get isDue(): boolean {
    const { settings, phase, isPrepared } = this.#logbook.record
    return Boolean(settings.workspace?.sideRef) && phase === 'running' && isPrepared
  }

  /** A failure goes to the trace, and keeps nothing from sleeping. One that is under way may have missed the last edit. */
  async commit(): Promise<void> {
    await this.#committing
    if (this.isDue) await (this.#committing ??= this.#commit().finally(() => (this.#committing = null)))
  }

  async #commit(): Promise<void> {
    const { trace, record } = this.#logbook
    const { workspace, sudo } = record.settings
    const ref = workspace?.sideRef ?? ''
    const argv = ['sh', '-c', COMMIT, 'catnap-commit', ref, String(workspace?.pushes)]
    try {
      const command = { argv, cwd: workspace?.path, sudo, timeoutMs: TIMEOUT_MS }
      const { exitCode, reason, stdout, stderr } = await runErrand(this.#link, command, TIMEOUT_MS + 10_000)
      if (stdout)
        trace.add({ type: 'workspace.committed', ref, commit: stdout.trim().split('\n').at(-1)?.slice(0, 64) })
      if (exitCode !== 0) throw new Error(stderr.trim() || reason)
    } catch (error) {
      trace.add({ type: 'workspace.failed', ref, error: messageOf(error).slice(-SHOWN_LENGTH).toWellFormed() })
    }
  }
}
