// This program's terminal as the screen of one in a sandbox.
import { spawnSync } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Exit, JoinOptions, Sandbox, TerminalScreen, ScreenOptions } from '../sdk/index.ts'
import { runAttached } from './foreground.ts'
import { beforeLeaving } from './leaving.ts'

/** Ctrl-]. A read-only client also leaves with Ctrl-C. */
const DETACH_KEY = 0x1d
const INTERRUPT_KEY = 0x03
const END_OF_INPUT_KEY = 0x04
/** Undoes what a full-screen program leaves on: its screen, the mouse, bracketed paste, a hidden cursor and colours. */
const RESET_MODES = '\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?25h\x1b[0m'

export type ShellOptions = ScreenOptions &
  Pick<JoinOptions, 'access' | 'name'> & {
    canDetach?: boolean
    /** Whether input that is not a terminal is passed on. By default it is. */
    hasInput?: boolean
  }

function ownScreen(keys: Set<(data: Uint8Array) => void>): TerminalScreen {
  const { stdout } = process
  const size = (): { rows: number; cols: number } => ({ rows: stdout.rows || 24, cols: stdout.columns || 80 })
  return {
    get rows() {
      return size().rows
    },
    get cols() {
      return size().cols
    },
    write: (data, done) => stdout.write(data, done),
    onData: (listener) => {
      keys.add(listener)
      return { dispose: () => keys.delete(listener) }
    },
    onResize: (listener) => {
      const notify = (): void => listener(size())
      stdout.on('resize', notify)
      return { dispose: () => stdout.off('resize', notify) }
    },
  }
}

/** Puts this program's terminal in raw mode both ways, and then back as it was. */
function takeTerminal(): Disposable & { isClean: boolean } {
  const { stdin, stdout } = process
  const taken = { isClean: false }
  const restore = (): void => {
    if (!taken.isClean && stdout.isTTY) stdout.write(`${RESET_MODES}\r\n`)
    if (stdin.isTTY) stdin.setRawMode(false)
  }
  if (stdin.isTTY) {
    stdin.setRawMode(true)
    // Node's raw mode still turns each line feed into two bytes, and full-screen programs move down with one.
    spawnSync('stty', ['-opost'], { stdio: ['inherit', 'ignore', 'ignore'] })
  }
  const undo = new DisposableStack()
  undo.use(beforeLeaving(restore))
  undo.defer(restore)
  return Object.assign(taken, { [Symbol.dispose]: () => undo.dispose() })
}

/** Null if the user detached. With no terminal here and nothing to run or join there, it reads a script, as ssh does. */
export async function runShell(sandbox: Sandbox, options: ShellOptions): Promise<Exit | null> {
  const { stdin } = process
  if (!stdin.isTTY && !options.processId && !options.cmd) return runAttached(sandbox, ['bash'], {}, true)
  using undo = new DisposableStack()
  const keys = new Set<(data: Uint8Array) => void>()
  let wasLost = false
  const onConnection = (isConnected: boolean): void => {
    if (!isConnected || wasLost)
      process.stderr.write(
        `\r\n[catnap: ${isConnected ? 'connected again' : 'connection lost; trying again, or Ctrl-] to leave'}]\r\n`,
      )
    wasLost = !isConnected
  }
  const terminal = await sandbox.attachTerminal(ownScreen(keys), { ...options, onConnection })
  const taken = undo.use(takeTerminal())
  const read = (data: Buffer): void => {
    const end = data.findIndex((key) => key === DETACH_KEY || (key === INTERRUPT_KEY && options.access === 'read'))
    if (end < 0 || !stdin.isTTY || (options.canDetach === false && !wasLost))
      return keys.forEach((listener) => listener(data))
    const typed = end > 0 && options.access !== 'read' ? terminal.write(data.subarray(0, end)) : Promise.resolve()
    void Promise.race([Promise.allSettled([typed]), sleep(1000, null, { ref: false })]).then(() => terminal.detach())
  }
  if (stdin.isTTY || options.hasInput !== false) stdin.on('data', read)
  if (options.hasInput) stdin.once('end', () => keys.forEach((listener) => listener(Buffer.of(END_OF_INPUT_KEY))))
  undo.defer(() => stdin.off('data', read).pause())

  const exit = await terminal.ended
  taken.isClean = exit?.reason === 'exited'
  undo.dispose()
  if (!exit && options.canDetach === false) throw new Error('The connection was lost.')
  if (!exit)
    console.error(
      `Detached. To return: catnap sandbox connect ${sandbox.info.name ?? sandbox.id} ${terminal.processId}`,
    )
  return exit
}
