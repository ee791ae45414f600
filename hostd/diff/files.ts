import path from 'node:path'
import { createTwoFilesPatch, FILE_HEADERS_ONLY } from 'diff'
import type { FileChange } from '../../protocol/checkpoints.ts'
import type { GuestComparison } from '../../protocol/guest.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { encodeRequest, limitTime, malformed, parseGuestJson, readResult, unanswered } from '../channel/guest-call.ts'
import { GuestChange, NoResult } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import { readRecords } from '../channel/records.ts'
import type { Stream } from '../channel/stream.ts'

const TIMEOUT_MS = 600_000
const PATCH = { context: 3, timeout: 2000, headerOptions: FILE_HEADERS_ONLY }
/** Past this, patches are left out, so that there is room for the remaining paths. */
const MAX_PATCHES_LENGTH = LIMITS.diffBytes / 2

/** It works in small steps, between which other sandboxes' calls get their turn. */
function patchOf({ path: file, change }: FileChange, [before, after]: string[]): Promise<string | null> {
  const [from, to] = [change === 'added' ? '/dev/null' : `a${file}`, change === 'removed' ? '/dev/null' : `b${file}`]
  return new Promise((resolve) => {
    const callback = (patch?: string): void => resolve(patch ?? null)
    createTwoFilesPatch(from, to, before ?? '', after ?? '', undefined, undefined, { ...PATCH, callback })
  })
}

/** The changes of files that one diff has found so far. */
export class Findings {
  readonly items: FileChange[] = []
  truncated = false
  readonly #wantsPatches: boolean
  #length = 0

  constructor(wantsPatches: boolean) {
    this.#wantsPatches = wantsPatches
  }

  async collect(link: Link, comparison: Omit<GuestComparison, 'maxTextBytes'>, mountedAt: string): Promise<void> {
    using stream = link.open()
    using _timer = limitTime(stream, TIMEOUT_MS, () => unanswered(TIMEOUT_MS))
    const maxTextBytes = this.#maxTextBytes
    await stream.write(encodeRequest({ op: 'compare', comparison: { ...comparison, maxTextBytes } }), { last: true })
    await this.read(stream, mountedAt)
  }

  get #maxTextBytes(): number {
    return this.#wantsPatches ? LIMITS.patchedFileBytes : 0
  }

  /**
   * The agent sends a file's old text as stdout and its new text as stderr, and then its item. Returns the last
   * record's payload, or null if there was no room to get that far.
   */
  async read(stream: Stream, mountedAt: string): Promise<Buffer | null> {
    await readResult(stream, NoResult)
    let texts = { stdout: Buffer.of(), stderr: Buffer.of() }
    for await (const { kind, payload } of readRecords(stream)) {
      if (kind === 'stdout' || kind === 'stderr') {
        texts[kind] = Buffer.concat([texts[kind], payload])
        if (texts[kind].length > this.#maxTextBytes) throw malformed('too long a text')
      } else if (kind === 'item') {
        const { hasText, ...item } = parseGuestJson(GuestChange, payload)
        await this.#add(
          { ...item, path: path.posix.join(mountedAt, item.path) },
          hasText ? [texts.stdout, texts.stderr] : null,
        )
        if (this.truncated) break
        texts = { stdout: Buffer.of(), stderr: Buffer.of() }
      } else if (kind === 'end') return payload
    }
    return null
  }

  async #add(item: FileChange, texts: Buffer[] | null): Promise<void> {
    if (this.#wantsPatches && item.type === 'file')
      item.patch = texts && this.#length < MAX_PATCHES_LENGTH ? await patchOf(item, texts.map(String)) : null
    this.#length += Buffer.byteLength(JSON.stringify(item))
    this.truncated = this.items.length >= LIMITS.diffItems || this.#length > LIMITS.diffBytes
    if (!this.truncated) this.items.push(item)
  }
}
