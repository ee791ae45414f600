// The guardrails that judge a run whose command has succeeded.
import type { z } from 'zod'
import { ExecResult } from '../../protocol/exec.ts'
import { isObject } from '../../protocol/json.ts'
import { unwrap } from '../http/outcome.ts'
import { type GuestOrder, programOf } from '../relay/commands.ts'
import type { OutputProblem } from './harvest.ts'
import { mismatchOf } from './schema.ts'
import { processIdOf, RunFailure, type Shift, step } from './shift.ts'
import { departureOf, structureOf } from './structure.ts'

const SHOWN_LENGTH = 4000
/** A pattern that takes too long has the object reset, which is all that is seen of it. */
const MAX_SCHEMA_TRIES = 3

interface Guest {
  variables: Record<string, string>
  call: <Schema extends z.ZodType>(order: GuestOrder, schema: Schema) => Promise<z.infer<Schema>>
}

interface Checked {
  /** Null for one that needs no step of its own. */
  event: ({ type: string } & Record<string, unknown>) | null
  reason: string | null
  step?: number
  score?: number | null
}

async function checkOutput({ order, store }: Shift, problem: OutputProblem | null): Promise<Checked> {
  const { outputSchema } = order.run.guardrails
  const event = { type: 'output' }
  if (outputSchema === undefined && problem?.isMissing) return { event: null, reason: null }
  if (problem) return { event, reason: `Its output ${problem.text}` }
  if (outputSchema === undefined) return { event, reason: null }
  const tries = (store.steps.recall<number>('schema tries')?.value ?? 0) + 1
  if (tries > MAX_SCHEMA_TRIES) return { event, reason: 'Its output took too long to check against outputSchema.' }
  store.steps.note('schema tries', tries)
  await store.sync()
  const mismatch = mismatchOf(await store.shelf.recall('output'), outputSchema)
  return { event, reason: mismatch && `Its output does not fit outputSchema. ${mismatch}` }
}

/** From the last line that a validator prints: a number, or JSON with a `score`. */
export function scoreIn(stdout: string): number | null {
  const last = stdout.trim().split('\n').at(-1)?.trim() ?? ''
  if (/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(last)) return Number.isFinite(Number(last)) ? Number(last) : null
  try {
    const json: unknown = JSON.parse(last)
    return isObject(json) && typeof json.score === 'number' && Number.isFinite(json.score) ? json.score : null
  } catch {
    // A validator need not give one.
    return null
  }
}

async function validate({ order }: Shift, guest: Guest): Promise<Checked> {
  const { cwd, user, sandbox, guardrails } = order.run
  if (!guardrails.validator) return { event: null, reason: null }
  const { cmd, stdin, timeoutSeconds } = guardrails.validator
  const id = await processIdOf(order, 'validator')
  const how = { cwd, user, env: guest.variables, sudo: sandbox.sudo, timeoutMs: timeoutSeconds * 1000 }
  const request = { op: 'exec', command: { ...programOf(cmd), id, ...how } } as const
  const { exitCode, reason, durationMs, stdout, stderr, truncated } = await guest.call(
    { request, body: { text: stdin } },
    ExecResult,
  )
  if (reason === 'interrupted') throw new RunFailure('Its sandbox lost its processes while the validator ran.')
  const score = truncated ? null : scoreIn(stdout)
  const ends = {
    stdout: stdout.slice(-SHOWN_LENGTH).toWellFormed(),
    stderr: stderr.slice(-SHOWN_LENGTH).toWellFormed(),
  }
  const ending = reason === 'exited' ? `exited with status ${exitCode}` : `ended by ${reason}`
  const said = (stderr.trim() || stdout.trim()).slice(-1000).toWellFormed()
  return {
    event: { type: 'validator', exitCode, durationMs, score, ...ends },
    reason: exitCode === 0 ? null : `The validator ${ending}${said ? `: ${said}` : '.'}`,
    score,
  }
}

async function compare({ env, projectId, order, store }: Shift): Promise<Checked> {
  const { baseline } = order.run.guardrails
  if (!baseline) return { event: null, reason: null }
  const outcome = await env.RUNS.getByName(baseline.run).structure(projectId)
  if (!outcome.ok && outcome.code === 'run_not_found')
    throw new RunFailure(`Its baseline, ${baseline.run}, has been deleted.`)
  const departure = departureOf(unwrap(outcome), await structureOf(store.events()), baseline)
  return { event: null, reason: null, ...departure }
}

/** Says whether one of them blocks the run. Those after it are not made. */
export async function checkResult(shift: Shift, guest: Guest, problem: OutputProblem | null): Promise<boolean> {
  const { order, store } = shift
  const checks = [
    ['outputSchema', () => checkOutput(shift, problem)],
    ['validator', () => validate(shift, guest)],
    ['baseline', () => compare(shift)],
  ] as const
  for (const [guardrail, check] of checks) {
    const blocks = await step(shift, `check ${guardrail}`, async () => {
      const { event, reason, score, ...where } = await check()
      const number = where.step ?? store.record.view.steps + (event ? 1 : 0)
      const events = event ? [{ ...event, step: number, valid: reason === null }] : []
      await store.addEvents(guardrail, events, reason === null ? [] : [{ guardrail, step: number, reason }])
      if (score !== undefined) store.show({ score })
      return reason !== null && !order.run.guardrails.warnOnly.includes(guardrail)
    })
    if (blocks) return true
  }
  return false
}
