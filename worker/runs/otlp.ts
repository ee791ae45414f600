// A run's trace as OTLP's JSON: a span for the run, and one below it for each step.
import { base64url } from 'jose'
import { toHex } from '../../protocol/bytes.ts'
import type { Run } from '../../protocol/runs.ts'
import { sha256 } from '../../protocol/signing.ts'
import type { TraceEvent } from '../../protocol/trace.ts'

const KIND = { internal: 1, client: 3 }
const STATUS = { ok: 1, error: 2 }
/** Where OpenTelemetry's conventions have a name for a field. Any other is given under `catnap.`. */
const NAMES: Record<string, Record<string, string>> = {
  program: {
    path: 'process.executable.path',
    argv: 'process.command_args',
    pid: 'process.pid',
    exitCode: 'process.exit.code',
  },
  request: {
    method: 'http.request.method',
    url: 'url.full',
    host: 'server.address',
    port: 'server.port',
    status: 'http.response.status_code',
  },
  connection: { host: 'server.address', port: 'server.port' },
  'agent.tool': { name: 'gen_ai.tool.name' },
}
const LASTING = ['program', 'request', 'connection']

function toValue(value: unknown): object {
  if (typeof value === 'string') return { stringValue: value }
  if (typeof value === 'boolean') return { boolValue: value }
  if (typeof value === 'number')
    return Number.isSafeInteger(value) ? { intValue: String(value) } : { doubleValue: value }
  const isTexts = Array.isArray(value) && value.every((each) => typeof each === 'string')
  return isTexts ? { arrayValue: { values: value.map(toValue) } } : { stringValue: JSON.stringify(value) }
}

function toAttributes(fields: object, names: Record<string, string> = {}): object[] {
  return Object.entries(fields)
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([name, value]) => ({
      key: Object.hasOwn(names, name) ? names[name] : `catnap.${name}`,
      value: toValue(value),
    }))
}

function toNanos(time: string): string {
  return `${Date.parse(time)}000000`
}

/** The run's own is that of step 0. */
function spanIdOf(step: number): string {
  return (step + 1).toString(16).padStart(16, '0')
}

function nameOf({ type, method, host, path, name }: TraceEvent): string {
  if (type === 'request') return `${String(method)} ${String(host)}`
  const detail = type === 'program' ? String(path).split('/').at(-1) : (path ?? name ?? host)
  return typeof detail === 'string' ? `${type} ${detail}` : type
}

function toSpan(traceId: string, run: Run, begun: TraceEvent, ended = begun): object {
  const { seq: _, at: __, type: ___, ...fields } = { ...begun, ...ended }
  const step = Number(begun.step)
  const finding = run.findings.find((each) => each.step === step)
  const hasFailed =
    finding ?? ended.signal ?? (ended.exitCode || ended.outcome === 'failed' || Number(ended.status) >= 400)
  return {
    traceId,
    spanId: spanIdOf(step),
    parentSpanId: spanIdOf(0),
    name: nameOf(begun),
    kind: begun.type === 'request' || begun.type === 'connection' ? KIND.client : KIND.internal,
    startTimeUnixNano: toNanos(begun.at),
    endTimeUnixNano: toNanos(ended.at),
    attributes: toAttributes({ ...fields, guardrail: finding?.guardrail }, NAMES[begun.type]),
    status: hasFailed ? { code: STATUS.error, message: finding?.reason } : {},
  }
}

function toRootSpan(traceId: string, run: Run): object {
  const { id: runId, state, exitCode, score, sandboxId, triggerId, simulationId, startedAt, endedAt, createdAt } = run
  const endTimeUnixNano = toNanos(endedAt ?? new Date().toISOString())
  return {
    traceId,
    spanId: spanIdOf(0),
    name: 'run',
    kind: KIND.internal,
    startTimeUnixNano: toNanos(startedAt ?? createdAt),
    endTimeUnixNano,
    attributes: toAttributes({ runId, state, exitCode, score, sandboxId, triggerId, simulationId }),
    events: run.findings.map((finding) => ({
      name: 'finding',
      timeUnixNano: endTimeUnixNano,
      attributes: toAttributes(finding),
    })),
    status: endedAt
      ? { code: state === 'succeeded' ? STATUS.ok : STATUS.error, message: run.stateReason ?? undefined }
      : {},
  }
}

/** In pieces, since a trace may be large. */
export async function* toOtlp(run: Run, pages: AsyncIterable<TraceEvent[]>): AsyncGenerator<string> {
  const traceId = toHex(base64url.decode(await sha256(run.id)).subarray(0, 16))
  const resource = JSON.stringify({ attributes: toAttributes({ name: 'catnap' }, { name: 'service.name' }) })
  const root = JSON.stringify(toRootSpan(traceId, run))
  yield `{"resourceSpans":[{"resource":${resource},"scopeSpans":[{"scope":{"name":"catnap"},"spans":[${root}`
  const open = new Map<unknown, TraceEvent>()
  const text = (begun: TraceEvent, ended?: TraceEvent): string =>
    `,${JSON.stringify(toSpan(traceId, run, begun, ended))}`
  const take = (event: TraceEvent): string => {
    const { type, step } = event
    if (typeof step !== 'number' || type === 'finding') return ''
    if (LASTING.includes(type)) return (open.set(step, event), '')
    if (!type.endsWith('.ended')) return text(event)
    const begun = open.get(step)
    open.delete(step)
    return begun ? text(begun, event) : ''
  }
  for await (const events of pages) yield ` ${events.map(take).join('')}`
  yield `${Array.from(open.values(), (begun) => text(begun)).join('')}]}]}]}\n`
}
