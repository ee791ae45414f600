import { hasCode, type Sandbox, type TerminalScreen } from '../../sdk/index.ts'
import { messageOf } from '../format.ts'
import { Typeahead } from './typeahead.ts'
import type { Screen } from './xterm.ts'

/** So also the longest that an open session outlives its key, or a sign-out in another browser. */
export const TOKEN_SECONDS = 300
/** Keys wait this long for a prompt. Before it, the guest's terminal would echo them, and then the shell again. */
const PROMPT_MS = 3000

export type ShellStatus =
  { phase: 'idle' | 'connecting' | 'connected' | 'reconnecting' } | { phase: 'ended' | 'failed'; why: string }

/** Joins a screen to a shell at the first key, and no sooner, since that wakes the sandbox. */
export class Shell {
  readonly #sandbox: Sandbox
  readonly #screen: Screen
  readonly #onStatus: (status: ShellStatus) => void
  readonly #typeahead = new Typeahead()
  readonly #closing = new AbortController()
  #isInUse = false

  constructor(sandbox: Sandbox, screen: Screen, onStatus: (status: ShellStatus) => void) {
    this.#sandbox = sandbox
    this.#screen = screen
    this.#onStatus = onStatus
    screen.xterm.onData((data) => {
      screen.fit()
      this.#typeahead.type(data)
      void this.connect()
    })
  }

  /** A new size is sent to the shell, which would wake it. So a sleeping one gets it with the next key. */
  fit(isAwake: boolean): void {
    if (isAwake || !this.#isInUse) this.#screen.fit()
  }

  focus(): void {
    this.#screen.xterm.focus()
  }

  setCanType(canType: boolean): void {
    this.#screen.xterm.options.disableStdin = !canType
  }

  /** Does nothing while there is a shell. */
  async connect(): Promise<void> {
    if (this.#isInUse) return
    this.#isInUse = true
    this.#onStatus({ phase: 'connecting' })
    try {
      this.#onStatus({ phase: 'ended', why: await this.#run() })
    } catch (error) {
      this.#typeahead.clear()
      this.#onStatus({ phase: 'failed', why: messageOf(error) })
    }
    this.#isInUse = false
  }

  /** The shell goes on in the sandbox. */
  close(): void {
    this.#closing.abort()
    this.#screen.xterm.dispose()
  }

  get #item(): string {
    return `catnap.shell.v1.${this.#sandbox.id}`
  }

  /** The one that this tab used last, if it still runs. */
  async #earlierShell(): Promise<string | undefined> {
    const id = sessionStorage.getItem(this.#item)
    if (id === null) return undefined
    try {
      const { info } = await this.#sandbox.processes.get(id)
      return info.state === 'running' ? id : undefined
    } catch (error) {
      if (hasCode(error, 'process_not_found', 'result_expired', 'old_generation')) return undefined
      throw error
    }
  }

  async #run(): Promise<string> {
    const { xterm } = this.#screen
    const screen: TerminalScreen = {
      get rows() {
        return xterm.rows
      },
      get cols() {
        return xterm.cols
      },
      write: (data, done) => {
        if (data.length > 0) this.#typeahead.setHeld(false)
        xterm.write(data, done)
      },
      onData: this.#typeahead.onData,
      onBinary: xterm.onBinary,
      onResize: xterm.onResize,
    }
    const processId = await this.#earlierShell()
    // The last program may have left modes on, and a shell that is joined shows its scrollback again.
    xterm.reset()
    this.#typeahead.setHeld(true)
    let isAttached = false
    const terminal = await this.#sandbox.attachTerminal(screen, {
      processId,
      name: 'dashboard',
      ttlSeconds: TOKEN_SECONDS,
      signal: this.#closing.signal,
      onConnection: (isConnected) =>
        isAttached && this.#onStatus({ phase: isConnected ? 'connected' : 'reconnecting' }),
    })
    isAttached = true
    setTimeout(() => this.#typeahead.setHeld(false), PROMPT_MS)
    sessionStorage.setItem(this.#item, terminal.processId)
    this.#onStatus({ phase: 'connected' })
    const exit = await terminal.ended
    if (exit?.reason === 'exited') return `The shell exited with ${exit.exitCode}.`
    return `The shell has ended (${exit?.signal ?? exit?.reason ?? 'detached'}).`
  }
}
