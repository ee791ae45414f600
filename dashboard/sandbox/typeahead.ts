import type { TerminalScreen } from '../../sdk/index.ts'

type Listener = (data: string | Uint8Array) => void

/** Keeps what is typed while no shell is ready for it, and gives it, in order, to the next one that is. */
export class Typeahead {
  #waiting: (string | Uint8Array)[] = []
  #listener: Listener | null = null
  #isHeld = false

  type(data: string | Uint8Array): void {
    this.#waiting.push(data)
    this.#pass()
  }

  setHeld(isHeld: boolean): void {
    this.#isHeld = isHeld
    this.#pass()
  }

  /** After a failure, so that old keys do not run in a later shell. */
  clear(): void {
    this.#waiting = []
  }

  readonly onData: TerminalScreen['onData'] = (listener) => {
    this.#listener = listener
    this.#pass()
    return {
      dispose: () => {
        if (this.#listener === listener) this.#listener = null
      },
    }
  }

  #pass(): void {
    if (this.#listener && !this.#isHeld) for (const data of this.#waiting.splice(0)) this.#listener(data)
  }
}
