import { ApiError, hasCode, messageOf } from '../../protocol/errors.ts'
import { ExecResult } from '../../protocol/exec.ts'
import { Captured, type MachineHold } from '../../protocol/host-archive.ts'
import { type GuestOrder, toRun } from '../relay/commands.ts'
import { performToEnd } from '../relay/operation.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import type { RecordStore } from '../sandboxes/record.ts'

const SHOWN_LENGTH = 500

function failureOf({ reason, exitCode, stderr }: ExecResult): string | null {
  if (exitCode === 0) return null
  return `${reason === 'exited' ? `it exited with ${exitCode}` : `it ended by ${reason}`}. ${stderr.slice(-SHOWN_LENGTH)}`.trim()
}

/**
 * Runs a fork's hook, and then lets the processes that it inherited go on. If the hook fails they stay stopped, and the
 * sandbox is paused; resuming it goes on without the hook.
 */
export async function runHook(store: RecordStore, link: HostLink): Promise<void> {
  const { hook, epoch } = store.record
  if (!hook) return
  const { processId, isDue: _, hasFailed, ...command } = hook
  const perform = (order: GuestOrder): Promise<unknown> => performToEnd(store, link, order, 'hook')
  let failure: string | null = null
  try {
    if (!hasFailed) failure = failureOf(ExecResult.parse(await perform(toRun('exec', command, processId))))
  } catch (error) {
    if (!hasCode(error, 'invalid_request')) throw error
    failure = messageOf(error)
  }
  if (failure === null) await perform({ request: { op: 'releaseInherited' } })
  // After a move it is asked for again, and joins its own run if the snapshot has that.
  if (store.record.epoch !== epoch) return
  store.update({ hook: failure === null ? { ...hook, isDue: false } : { ...hook, hasFailed: true } })
  if (failure === null) return
  if (store.record.stage === 'live') {
    const json: MachineHold = { hold: 'paused', reason: 'hookFailed', upload: null }
    store.observe((await link.call('host', { method: 'POST', path: '/hold', json }, Captured)).status)
  }
  throw new ApiError('hook_failed', `The fork's hook failed: ${failure}`)
}
