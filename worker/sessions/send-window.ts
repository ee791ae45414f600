import { randomText } from '../../protocol/ids.ts'

const MARK_EVERY = 64 << 10
/** Output waits while this many marks are unanswered, which is about 1 MiB. */
const FULL_MARKS = 16
/** Only answers to a client that asks without reading can come to this many. */
const OVERRUN_MARKS = 128

export interface WindowState {
  unmarkedLength: number
  /** Oldest first. */
  marks: string[]
}

/**
 * A Worker cannot see how much a socket has queued, so it puts marks in what it sends, and the client
 * returns them. They are random, so that a client cannot return one that it has not read.
 */
export class SendWindow {
  readonly #state: WindowState

  constructor(state: WindowState) {
    this.#state = state
  }

  get isFull(): boolean {
    return this.#state.marks.length >= FULL_MARKS
  }

  get isOverrun(): boolean {
    return this.#state.marks.length >= OVERRUN_MARKS
  }

  /** Returns the marks to send after a message of this length. */
  count(length: number): string[] {
    const total = this.#state.unmarkedLength + length
    const marks = Array.from({ length: Math.floor(total / MARK_EVERY) }, () => randomText(10))
    this.#state.unmarkedLength = total % MARK_EVERY
    this.#state.marks.push(...marks)
    return marks
  }

  /** A mark stands for all before it too. An unknown one changes nothing. */
  acknowledge(mark: string): void {
    this.#state.marks.splice(0, this.#state.marks.indexOf(mark) + 1)
  }
}
