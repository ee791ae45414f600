import { joinBytes } from '../../protocol/bytes.ts'
import type { Window } from '../../protocol/processes.ts'
import { hasCode } from '../errors.ts'
import type { OutputEvent } from '../processes.ts'
import { withoutQueries } from './scrollback.ts'
import { type OpenOptions, Session, type SessionOptions } from './session.ts'
import type { AttachOptions, RemoteTerminal } from './terminal.ts'

const SCROLLBACK_BYTES = 256 << 10

interface Listening {
  dispose(): void
}

/** The part of an xterm.js `Terminal` that is used. */
export interface TerminalScreen extends Window {
  write(data: string | Uint8Array, done?: () => void): void
  onData(listener: (data: string | Uint8Array) => void): Listening
  /** One character for each byte. */
  onBinary?(listener: (data: string) => void): Listening
  onResize(listener: (size: Window) => void): Listening
  resize?(cols: number, rows: number): void
}

export interface ScreenOptions extends Omit<OpenOptions, 'pty'> {
  /** A terminal to join. Without it a new one is opened. */
  processId?: string
  /** How much of its earlier output is shown first. By default 256 KiB. */
  scrollbackBytes?: number
}

/** Shows a terminal's output, its scrollback first. */
function showOn(screen: TerminalScreen, onResized: (size: Window) => void): AttachOptions {
  const write = (data: string | Uint8Array): Promise<void> => new Promise((resolve) => screen.write(data, resolve))
  let scrollbackEnd = 0
  const scrollback: Uint8Array[] = []
  const showScrollback = (): Promise<void> => write(withoutQueries(joinBytes(scrollback.splice(0))))

  const onOutput = async (event: OutputEvent): Promise<void> => {
    if (event.type === 'resized') return onResized({ rows: event.rows, cols: event.cols })
    if (!('data' in event)) {
      const notice = event.type === 'gap' ? `\r\n[catnap: ${event.bytes} bytes of output are no longer kept]\r\n` : ''
      await Promise.all([showScrollback(), write(notice)])
      return
    }
    const old = event.data.subarray(0, Math.max(0, scrollbackEnd - event.offset))
    if (old.length === 0) return write(event.data)
    scrollback.push(old)
    if (event.offset + old.length === scrollbackEnd)
      await Promise.all([showScrollback(), write(event.data.subarray(old.length))])
  }
  return { onStart: ({ outputBytes }) => (scrollbackEnd = outputBytes), onOutput }
}

async function bind(
  session: Session,
  screen: TerminalScreen,
  { processId, scrollbackBytes = SCROLLBACK_BYTES, ...options }: ScreenOptions,
): Promise<RemoteTerminal> {
  const canType = session.access === 'write'
  const ownSize = (): Window => ({ rows: screen.rows, cols: screen.cols })
  let size: Window | null = null
  const { onStart, onOutput } = showOn(screen, (theirs) => {
    size = theirs
    if (!canType) screen.resize?.(theirs.cols, theirs.rows)
  })
  const terminal = await (processId
    ? session.attach(processId, { tailBytes: scrollbackBytes, onStart, onOutput })
    : session.open({ ...options, pty: ownSize(), onOutput }))
  if (!canType) return terminal

  const settle = (sent: Promise<void>): void => {
    sent.catch((error: unknown) => {
      // These mean that it is over, which `ended` reports, or that the process has no terminal to resize.
      if (
        !hasCode(
          error,
          'input_closed',
          'session_closed',
          'invalid_request',
          'process_not_found',
          'old_generation',
          'not_found',
        )
      )
        screen.write(
          `\r\n[catnap: ${error instanceof Error ? error.message.replaceAll(/\p{Cc}/gu, ' ') : 'input failed'}]\r\n`,
        )
    })
  }
  const claimSize = (): void => settle(terminal.resize((size = ownSize())))
  // Whoever typed last decides the size.
  const type = (data: string | Uint8Array): void => {
    if (size && (size.rows !== screen.rows || size.cols !== screen.cols)) claimSize()
    settle(terminal.write(data))
  }
  if (processId) claimSize()
  const listening = [
    screen.onData(type),
    screen.onBinary?.((data) => type(Uint8Array.from(data, (character) => character.charCodeAt(0)))),
    screen.onResize(claimSize),
  ]
  const stop = (): void => listening.forEach((each) => each?.dispose())
  terminal.ended.then(stop, stop)
  return terminal
}

/**
 * Makes an xterm.js terminal a shell in the sandbox: output, keys, size, scrollback and reconnection.
 * The session that it opens is closed when the terminal ends or is detached.
 */
export async function attachTerminal(
  screen: TerminalScreen,
  options: SessionOptions & ScreenOptions,
): Promise<RemoteTerminal> {
  const session = await Session.connect(options)
  const close = (): void => session.close()
  try {
    const terminal = await bind(session, screen, options)
    terminal.ended.then(close, close)
    return terminal
  } catch (error) {
    close()
    throw error
  }
}
