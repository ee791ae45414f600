import type { TerminalScreen } from '../../sdk/index.ts'

type Listener = (data: string | Uint8Array) => void

/** Keeps what is typed while no shell is connected, and gives it, in order, to the one that connects. */
export class Typeahead {
  #waiting: (string | Uint8Array)[] = []
  #listener: Listener | null = null

  /** Says whether a shell took it. */
  type(data: string | Uint8Array): boolean {
    if (this.#listener) this.#listener(data)
    else this.#waiting.push(data)
    return this.#listener !== null
  }

  /** After a failure, so that old keys do not run in a later shell. */
  clear(): void {
    this.#waiting = []
  }

  readonly onData: TerminalScreen['onData'] = (listener) => {
    this.#listener = listener
    for (const data of this.#waiting.splice(0)) listener(data)
    return {
      dispose: () => {
        if (this.#listener === listener) this.#listener = null
      },
    }
  }
}
