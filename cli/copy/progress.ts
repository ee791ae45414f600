const DRAW_EVERY_MS = 100
const BAR_LENGTH = 24

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10))
  return power === 0 ? `${Math.round(bytes)} B` : `${(bytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}iB`
}

/** A progress bar on stderr, if that is a terminal. Without a total it shows the count and the speed. */
export class Progress implements Disposable {
  totalBytes: number | null = null
  doneBytes = 0
  readonly #startedMs = performance.now()
  readonly #timer: NodeJS.Timeout | undefined

  constructor(isWanted: boolean) {
    if (isWanted && process.stderr.isTTY) this.#timer = setInterval(() => this.#draw(), DRAW_EVERY_MS)
  }

  async *count(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    for await (const chunk of chunks) {
      this.doneBytes += chunk.length
      yield chunk
    }
  }

  finish(): void {
    this.totalBytes = this.doneBytes
  }

  [Symbol.dispose](): void {
    if (!this.#timer) return
    clearInterval(this.#timer)
    this.#draw()
    process.stderr.write('\n')
  }

  #draw(): void {
    const { doneBytes, totalBytes } = this
    const speed = `${formatBytes((doneBytes * 1000) / (performance.now() - this.#startedMs))}/s`
    const share = totalBytes === null ? null : Math.min(1, totalBytes ? doneBytes / totalBytes : 1)
    const bar =
      share === null
        ? ''
        : `[${'#'.repeat(Math.floor(share * BAR_LENGTH)).padEnd(BAR_LENGTH, '.')}] ${Math.floor(share * 100)}%  `
    process.stderr.write(
      `\r${`${bar}${formatBytes(doneBytes)}  ${speed}`.slice(0, (process.stderr.columns || 80) - 1)}\x1b[K`,
    )
  }
}
