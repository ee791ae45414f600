// Takes a sandbox for a run, and gives it up again.
import { z } from 'zod'
import { hasCode } from '../../protocol/errors.ts'
import { ExecResult } from '../../protocol/exec.ts'
import { OPEN_NETWORK } from '../../protocol/network.ts'
import type { CreateSandbox } from '../../protocol/sandboxes.ts'
import type { Usage } from '../../protocol/usage.ts'
import { within } from '../../protocol/within.ts'
import { usageSince } from '../billing/figures.ts'
import { unwrap } from '../http/outcome.ts'
import { toSignal } from '../relay/commands.ts'
import { createRemote, deleteNamed, findRemote, type Remoteness, RemoteSandbox } from '../sandboxes/remote.ts'
import { toRefetch } from '../source/refetch.ts'
import { BOUND_LABELS, type RunOrder } from './order.ts'
import { processIdOf, RunFailure, type Shift, step } from './shift.ts'

const KILLS_MS = 10_000

export interface Taken {
  id: string
  isNew: boolean
  /** Null for a new one. */
  usageBefore: Usage | null
}

export function freshNameOf(runId: string): string {
  return `run-${runId}`
}

function settingsOf(order: RunOrder): CreateSandbox {
  const { network = OPEN_NETWORK, ...given } = order.run.sandbox
  if (given.name) return { ...given, network, labels: { ...given.labels, ...(order.isBound && BOUND_LABELS) } }
  const labels = { ...given.labels, 'catnap.run': order.id }
  const fresh = { ...given, network, labels, name: freshNameOf(order.id) }
  // The run's own limit holds, and nobody would use what a lost host left.
  return order.run.keepSandbox ? fresh : { ...fresh, maxRunSeconds: null, onHostLoss: 'fail' }
}

/** Returns its usage up to the change. */
async function billTo(sandbox: RemoteSandbox, runId: string | null): Promise<Usage> {
  return unwrap(await sandbox.stub.usage(sandbox.caller, runId))
}

async function take(shift: Shift, key = shift.order.id): Promise<Taken> {
  const { order } = shift
  const { sandbox, isNew } = await createRemote(shift, key, settingsOf(order), { reuse: true, runId: order.id })
  if (isNew) return { id: sandbox.id, isNew, usageBefore: null }
  const remote = new RemoteSandbox(shift, sandbox.id)
  if (order.isBound && Object.entries(BOUND_LABELS).some(([label, value]) => sandbox.labels[label] !== value))
    throw new RunFailure(`The payload names the sandbox ${sandbox.name}, which exists and was not made by a trigger.`)
  if (order.isBound && sandbox.state === 'lost') return remote.delete().then(() => take(shift, `${key} again`))
  return { id: sandbox.id, isNew, usageBefore: await billTo(remote, order.id) }
}

/** What limits the run is put in force also in a sandbox that was made with other settings. */
async function bringUpToDate(shift: Shift, sandbox: RemoteSandbox): Promise<void> {
  const { order } = shift
  const { network, secrets, source } = order.run.sandbox
  if (network) unwrap(await sandbox.stub.network(sandbox.caller, network))
  // A trigger's sandbox has what the trigger gives now, and no more.
  const earlier = order.isBound ? Object.keys((await sandbox.view()).secrets) : []
  const patch = { secrets: { ...Object.fromEntries(earlier.map((variable) => [variable, null])), ...secrets } }
  if (Object.keys(patch.secrets).length > 0) unwrap(await sandbox.stub.patch(sandbox.caller, patch))
  if (!source?.git) return
  const fetching = toRefetch({ ...source, git: source.git }, await processIdOf(order, 'fetch'))
  const { exitCode, reason, stderr } = await sandbox.call({ kind: 'guest', ...fetching }, ExecResult)
  if (exitCode !== 0) throw new RunFailure(`Its ref could not be fetched: ${stderr.trim().slice(-1000) || reason}`)
}

export async function prepareSandbox(shift: Shift): Promise<RemoteSandbox> {
  const { order, store } = shift
  const { id, isNew } = await step(shift, 'take', () => take(shift))
  const sandbox = new RemoteSandbox({ ...shift, actor: order.id }, id)
  store.show({ sandboxId: id })
  await store.addEvents('sandbox', [{ type: 'sandbox', sandboxId: id, reused: !isNew }])
  if (!isNew) await step(shift, 'update', () => bringUpToDate(shift, sandbox))
  const { files, cwd, user } = order.run
  for (const [index, [name, text]] of Object.entries(files).entries()) {
    const path = cwd && !/^(\/|~\/)/.test(name) ? `${cwd}/${name}` : name
    await step(shift, `write ${index}`, () => sandbox.write({ path, user, sudo: true }, text))
  }
  return sandbox
}

/** May be repeated. Returns what the run has used. */
export async function giveUpSandbox(shift: Omit<Shift, 'signal'>): Promise<Usage | null> {
  const { env, projectId, order, store } = shift
  const from: Remoteness = { env, projectId }
  const taken = store.steps.recall<Taken>('take')?.value
  const isKept = order.run.sandbox.name !== null || order.run.keepSandbox
  const sandbox = taken && new RemoteSandbox(from, taken.id)
  try {
    if (sandbox && !store.steps.recall('usage')) {
      // One that goes with the run is the run's to its end.
      const usage = await billTo(sandbox, isKept ? null : order.id)
      store.steps.note('usage', taken.usageBefore ? usageSince(taken.usageBefore, usage) : usage)
    }
    if (sandbox && isKept) await release(shift, sandbox)
    // A take that was cut off may have made the sandbox the run's, and it would then stay so.
    else if (isKept) await billTo(await findRemote(from, order.run.sandbox.name ?? freshNameOf(order.id)), null)
  } catch (error) {
    if (!hasCode(error, 'not_found', 'wrong_state')) throw error
  }
  if (!isKept) await (sandbox?.delete() ?? deleteNamed(from, freshNameOf(order.id)))
  return store.steps.recall<Usage>('usage')?.value ?? null
}

async function release({ env, projectId, order, store }: Omit<Shift, 'signal'>, sandbox: RemoteSandbox): Promise<void> {
  const generation = store.steps.recall<number>('attach')?.value
  const unfinished = (['fetch', 'agent', 'validator'] as const).filter(
    (purpose) => store.steps.recall('finished') === undefined && (purpose === 'fetch' || generation !== undefined),
  )
  const hurried = new RemoteSandbox({ env, projectId, signal: AbortSignal.timeout(KILLS_MS) }, sandbox.id)
  const kills = unfinished.map(async (purpose) => {
    const kill = toSignal(await processIdOf(order, purpose), { signal: 'SIGKILL', tree: true })
    await hurried.call({ kind: 'guest', ...kill }, z.unknown())
  })
  // One may never have started, or be out of reach. Its own time limit and the sandbox's next run end it too.
  await within(KILLS_MS, Promise.allSettled(kills))
  unwrap(await sandbox.stub.watchRun(sandbox.caller, null))
}
