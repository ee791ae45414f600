// A trace's structure: which steps it has in which order, without what differs between any two runs.
import { diffArrays } from 'diff'
import { type Difference, type Guardrails, STEP_KINDS, type StepKind } from '../../protocol/runs.ts'
import type { TraceEvent } from '../../protocol/trace.ts'

const MAX_SHAPES = 20_000
const MAX_SHAPE_LENGTH = 200
/** Installed packages and caches, as guest/runs/changes.go has them. */
const BULK = /\/(node_modules|site-packages|\.venv|\.cache|\.npm)(\/|$)/

export interface Shape {
  step: number
  kind: StepKind
  shape: string
}

/** Numbers, hashes and the names of temporary files become stars. */
function general(path: string): string {
  return path.replaceAll(/(?<=^|[/._-])(\d+|(?=[a-z-]*\d)[\da-f-]{7,}|tmp\.?\w{6,})(?=$|[/._-])/gi, '*')
}

function shapeOf(event: TraceEvent): [StepKind, string] | null {
  const { type, path, argv, method, url, host, port, name } = event
  if (type === 'program') {
    const [, word] = Array.isArray(argv) ? argv : []
    const program = String(path).split('/').at(-1)
    // Of these alone the first word is known to be a subcommand, and not data.
    const hasSubcommand = /^(git|gh|npm|pnpm|yarn|pip3?|uv|go|cargo|docker|kubectl)$/.test(program ?? '')
    return ['program', `start ${program}${hasSubcommand && /^[a-z][a-z-]*$/.test(String(word)) ? ` ${word}` : ''}`]
  }
  if (type === 'request')
    return ['request', `${String(method)} ${String(host)}${general(URL.parse(String(url))?.pathname ?? '')}`]
  if (type === 'connection') return ['request', `connect to ${String(host)}:${String(port)}`]
  if (BULK.test(String(path))) return null
  if (type === 'file.written') return ['file', `write ${general(String(path))}`]
  if (type === 'file.removed') return ['file', `remove ${general(String(path))}`]
  return type === 'agent.tool' ? ['agent', `call ${String(name)}`] : null
}

export async function structureOf(events: AsyncIterable<TraceEvent> | TraceEvent[]): Promise<Shape[]> {
  const shapes = new Map<number, Shape>()
  const writtenAt = new Map<unknown, number>()
  for await (const event of events) {
    const [kind, shape] = shapeOf(event) ?? []
    if (!kind || !shape) continue
    const step = Number(event.step)
    // What is written and then removed or renamed was a temporary file, whatever its name.
    if (event.type === 'file.removed' && shapes.delete(writtenAt.get(event.path) ?? 0)) continue
    if (event.type === 'file.written') writtenAt.set(event.path, step)
    if (shapes.set(step, { step, kind, shape: shape.slice(0, MAX_SHAPE_LENGTH).toWellFormed() }).size >= MAX_SHAPES)
      break
  }
  return ofKinds([...shapes.values()], STEP_KINDS)
}

/** A step that is repeated at once counts once. */
function ofKinds(shapes: Shape[], kinds: readonly StepKind[]): Shape[] {
  return shapes
    .filter(({ kind }) => kinds.includes(kind))
    .filter(({ shape }, index, all) => shape !== all[index - 1]?.shape)
}

/** Null if they are the same. */
export function firstDifference(own: Shape[], other: Shape[]): Omit<Difference, 'runId' | 'otherRunId'> | null {
  const length = Math.max(own.length, other.length)
  let commonSteps = 0
  while (commonSteps < length && own[commonSteps]?.shape === other[commonSteps]?.shape) commonSteps++
  const shown = (shape: Shape | undefined): Difference['step'] =>
    shape ? { step: shape.step, shape: shape.shape } : null
  return commonSteps === length
    ? null
    : { commonSteps, step: shown(own[commonSteps]), otherStep: shown(other[commonSteps]) }
}

/** Null if at most `maxChanges` steps must be added or removed to make the one from the other. */
export function departureOf(
  good: Shape[],
  given: Shape[],
  { run, maxChanges, compare = [...STEP_KINDS] }: NonNullable<Guardrails['baseline']>,
): { step: number; reason: string } | null {
  const [expected, found] = [ofKinds(good, compare), ofKinds(given, compare)]
  const difference = firstDifference(found, expected)
  const texts = (shapes: Shape[]): string[] => shapes.map(({ shape }) => shape)
  if (!difference || (maxChanges > 0 && diffArrays(texts(expected), texts(found), { maxEditLength: maxChanges })))
    return null
  const [has, had] = [difference.step, difference.otherStep].map((each) => (each ? `"${each.shape}"` : 'nothing more'))
  return {
    step: difference.step?.step ?? given.at(-1)?.step ?? 0,
    reason: `Its trace differs from that of ${run} in more than ${maxChanges} steps. First it has ${has}, where that has ${had}.`,
  }
}
