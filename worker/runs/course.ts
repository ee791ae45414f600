// A run from start to end. It is run again from the top after any interruption, and passes over the steps that are done.
import { z } from 'zod'
import { hasCode } from '../../protocol/errors.ts'
import { RUN_FOLDER, RunDiff, RunProgress } from '../../protocol/run-watch.ts'
import { unwrap } from '../http/outcome.ts'
import { type GuestOrder, programOf, toSignal } from '../relay/commands.ts'
import type { RemoteSandbox } from '../sandboxes/remote.ts'
import { checkResult } from './checks.ts'
import { collectArtifacts, readOutput } from './harvest.ts'
import type { RunOrder } from './order.ts'
import type { RunRecord } from './record.ts'
import { prepareSandbox } from './sandbox.ts'
import { processIdOf, type Shift, step } from './shift.ts'

const POLL_MS = 20_000
/** An alarm may make only so many calls. */
const POLLS_PER_SHIFT = 200
/** For a wake, and for copying the artifacts. */
const GRACE_MS = 900_000

export type Ending = NonNullable<RunRecord['ending']>
type Ended = Pick<RunProgress, 'isBlocked'> & NonNullable<RunProgress['exit']>

/** The work is to go on in another shift. */
export class ShiftOver extends Error {}

/** Each call is bound to the generation in which the run began, so a guest that went back in time never hears of it. */
class Agent {
  readonly #shift: Shift
  readonly #sandbox: RemoteSandbox
  readonly #id: string
  readonly #generation: number

  constructor(shift: Shift, sandbox: RemoteSandbox, id: string, generation: number) {
    this.#shift = shift
    this.#sandbox = sandbox
    this.#id = id
    this.#generation = generation
  }

  readonly call = <Schema extends z.ZodType>(order: GuestOrder, schema: Schema): Promise<z.infer<Schema>> =>
    this.#sandbox.call({ kind: 'guest', ...order, generation: this.#generation }, schema)

  get variables(): Record<string, string> {
    const { id, run } = this.#shift.order
    return {
      ...run.sandbox.env,
      ...run.env,
      CATNAP_RUN_ID: id,
      CATNAP_INPUT: `${RUN_FOLDER}/input.json`,
      CATNAP_OUTPUT: `${RUN_FOLDER}/output.json`,
      CATNAP_ARTIFACTS: `${RUN_FOLDER}/artifacts`,
      CATNAP_SOCKET: `${RUN_FOLDER}/socket`,
    }
  }

  async start(): Promise<void> {
    const { run, input } = this.#shift.order
    const { cmd, cwd, user, sandbox } = run
    const { maxSeconds, writablePaths, allowedTools, maxCalls, maxRequests, maxRepeats, warnOnly } = run.guardrails
    const watch = { folder: RUN_FOLDER, writablePaths, allowedTools, maxCalls, maxRequests, maxRepeats, warnOnly }
    // In the foreground, so that a snapshot which has the process kills it before it can go on.
    const how = { sudo: sandbox.sudo, timeoutMs: maxSeconds * 1000, keepAwake: true, foreground: true }
    const command = { ...programOf(cmd), id: this.#id, cwd, user, env: this.variables, ...how }
    await this.call({ request: { op: 'startRun', command, watch }, body: { text: input } }, z.unknown())
  }

  /** Stores its events as they come, until it is over and there are no more. */
  async follow(): Promise<Ended> {
    const { store, signal } = this.#shift
    if (store.record.cancellation) await this.call(toSignal(this.#id, { signal: 'SIGKILL', tree: true }), z.unknown())
    for (let polls = 0; polls < POLLS_PER_SHIFT; polls++) {
      const { offset } = store
      const progress = await this.call(
        { request: { op: 'followRun', id: this.#id, offset, timeoutMs: POLL_MS } },
        RunProgress,
      )
      signal.throwIfAborted()
      await store.addProgress(offset, progress)
      store.steps.endTrouble()
      const { exit, isBlocked } = progress
      if (exit) return { ...exit, isBlocked }
    }
    throw new ShiftOver()
  }

  async close(): Promise<void> {
    const diff = await this.call({ request: { op: 'closeRun', id: this.#id } }, RunDiff)
    await this.#shift.store.shelf.keep('diff', diff)
  }
}

async function attach({ order }: Shift, sandbox: RemoteSandbox, processId: string): Promise<number> {
  const countsRepeats = order.run.guardrails.maxRepeats !== undefined
  unwrap(await sandbox.stub.watchRun(sandbox.caller, { processId, countsRepeats }))
  return (await sandbox.call({ kind: 'wake' }, z.object({ generation: z.int() }))).generation
}

/** The guest keeps the time limits. This is for one that has stopped answering. */
function dueMsOf({ run: { guardrails } }: RunOrder): number {
  return Date.now() + (guardrails.maxSeconds + (guardrails.validator?.timeoutSeconds ?? 0)) * 1000 + GRACE_MS
}

function failureOf({ reason, exitCode, signal }: Ended): string | null {
  if (reason === 'oom') return 'It ran out of memory. Raise sandbox.memoryMiB.'
  if (reason !== 'exited') return `It was ended by ${signal ?? reason}.`
  return exitCode === 0 ? null : `It exited with status ${exitCode}.`
}

export async function conduct(shift: Shift): Promise<Ending> {
  const { order, store } = shift
  const cancelled = (): Ending | null =>
    store.record.cancellation === null ? null : { state: 'cancelled', stateReason: store.record.cancellation }
  const early = store.steps.recall('attach') ? null : cancelled()
  if (early) return early

  const sandbox = await prepareSandbox(shift)
  const processId = await processIdOf(order, 'agent')
  await step(shift, 'due', async () => dueMsOf(order))
  const generation = await step(shift, 'attach', () => attach(shift, sandbox, processId))
  const agent = new Agent(shift, sandbox, processId, generation)
  // Also when it is cancelled, since a start that was cut off may still be on its way, and a kill must come after it.
  await step(shift, 'start', () => agent.start())
  await step(shift, 'follow', () => agent.follow())
  await step(shift, 'close', () => agent.close())
  // The last of its requests may have been judged after its end.
  const ended = await step(shift, 'follow to the close', () => agent.follow())
  store.show({ exitCode: ended.exitCode })

  const { maxSeconds } = order.run.guardrails
  const overtime = {
    guardrail: 'maxSeconds',
    step: store.record.view.steps,
    reason: `It ran for longer than maxSeconds, ${maxSeconds}.`,
  }
  const isLate = ended.reason === 'timeout' && !ended.isBlocked
  if (isLate) await store.addEvents('overtime', [], [overtime])
  const problem = await step(shift, 'read the output', () => readOutput(shift, sandbox))
  const failure = failureOf(ended)
  const isJudged = !ended.isBlocked && !failure && !cancelled()
  const isBlocked = ended.isBlocked || isLate || (isJudged && (await checkResult(shift, agent, problem)))
  // Last, so that the validator can leave some too.
  await collectArtifacts(shift, sandbox)
  // A cancellation may have cut off the validator, which is then still running.
  if (!cancelled()) store.steps.note('finished', true)
  store.show({ durationMs: ended.durationMs })
  if (isBlocked) return { state: 'blocked', stateReason: store.record.view.findings.at(-1)?.reason ?? null }
  return cancelled() ?? { state: failure ? 'failed' : 'succeeded', stateReason: failure }
}

/** After these the sandbox no longer has the run, whose command is never started a second time. */
export function isLoss(error: unknown): boolean {
  return hasCode(error, 'old_generation', 'process_not_found', 'result_expired', 'not_found', 'wrong_state')
}
