// What must be undone if this program is made to end early.
import os from 'node:os'
import { messageOf } from '../protocol/errors.ts'

const PATIENCE_MS = 30_000
const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

const undoings = new Set<() => unknown>()
let forward: ((signal: NodeJS.Signals) => void) | null = null
export let isLeaving = false

export async function leave(status: number): Promise<void> {
  if (isLeaving) return
  isLeaving = true
  process.on('exit', () => (process.exitCode = status))
  setTimeout(() => process.exit(), PATIENCE_MS)
  // The first that was registered is the widest, and the later ones may need what it removes.
  for (const undo of [...undoings].toReversed())
    await Promise.try(undo).catch((error: unknown) => console.error(`catnap: ${messageOf(error)}`))
  process.exit()
}

function onSignal(signal: NodeJS.Signals): void {
  const status = 128 + os.constants.signals[signal]
  if (isLeaving) process.exit()
  const once = signal === 'SIGHUP' ? null : forward
  forward = null
  if (once) once(signal)
  else void leave(status)
}

/** `undo` runs if a signal or a closed pipe ends the program before the result is disposed of. */
export function beforeLeaving(undo: () => unknown): Disposable {
  if (undoings.size === 0) for (const signal of SIGNALS) process.on(signal, onSignal)
  undoings.add(undo)
  const dispose = (): void => {
    undoings.delete(undo)
    if (undoings.size === 0) for (const signal of SIGNALS) process.off(signal, onSignal)
  }
  return { [Symbol.dispose]: dispose }
}

/** Within `beforeLeaving`, hands the first SIGINT or SIGTERM on. A second ends the program. */
export function forwardSignal(send: (signal: NodeJS.Signals) => void): Disposable {
  forward = send
  return { [Symbol.dispose]: () => (forward = null) }
}
