import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { Sandbox, TraceEvent } from '../../sdk/index.ts'
import { readTail } from '../data/tail.ts'
import { type Query, useQuery } from '../data/use-query.ts'
import { clockTime, count, duration } from '../format.ts'
import { Choice } from '../ui/choice.tsx'
import { Card } from '../ui/page.tsx'
import { Empty, Loaded } from '../ui/states.tsx'
import { Table } from '../ui/table.tsx'
import { pairs, toneOf } from '../ui/values.tsx'
import { type Span, spansOf, totalsOf } from './spans.ts'

const MAX_EVENTS = 5000
export const MAX_ROWS = 200
const RANGES = ['hour', 'day', 'all'] as const
const RANGE_MS = { hour: 3_600_000, day: 86_400_000, all: Infinity }
const KINDS = ['all', 'states', 'commands', 'files', 'network'] as const
const KIND_TYPES = {
  all: /^/,
  states: /^(state|checkpoint|rollback)/,
  commands: /^(exec|process|signal|code)/,
  files: /^(file|workspace)/,
  network: /^(network|egress)/,
}
const PHASES: Record<string, string> = {
  running: 'Awake',
  frozen: 'Asleep in memory',
  disk: 'Asleep on disk',
  archive: 'Asleep in the archive',
}

export function useTrace(sandbox: Sandbox): Query<TraceEvent[]> {
  return useQuery<TraceEvent[]>(
    sandbox.id,
    (signal, known = []) => readTail((after) => sandbox.trace({ after, signal }), known, MAX_EVENTS),
    { everyMs: 2000 },
  )
}

function Strip({ spans }: { spans: Span[] }): VNode {
  const [fromMs = 0, toMs = 0] = [spans[0]?.fromMs, spans.at(-1)?.toMs]
  const place = (ms: number): string => `${(100 * ms) / (toMs - fromMs)}%`
  return (
    <>
      <div>
        <div class="strip" role="img" aria-label="Awake and asleep over time; the totals follow">
          {spans.map((span) => (
            <i
              class={span.phase === 'running' ? 'good awake' : toneOf(span.phase)}
              style={{ left: place(span.fromMs - fromMs), width: place(span.toMs - span.fromMs) }}
              title={`${PHASES[span.phase] ?? span.phase} for ${duration(span.toMs - span.fromMs)}, from ${clockTime(span.fromMs)}`}
            />
          ))}
        </div>
        <div class="axis">
          <span>{clockTime(fromMs)}</span>
          <span>{clockTime((fromMs + toMs) / 2)}</span>
          <span>now</span>
        </div>
      </div>
      <ul class="legend">
        {Array.from(totalsOf(spans), ([phase, ms]) => (
          <li>
            <i class={`dot ${toneOf(phase)}`} /> {PHASES[phase] ?? phase} <strong>{duration(ms)}</strong>
          </li>
        ))}
      </ul>
    </>
  )
}

export function SleepChart({ trace }: { trace: Query<TraceEvent[]> }): VNode {
  const [range, setRange] = useState<(typeof RANGES)[number]>('day')
  const isCut = trace.data?.length === MAX_EVENTS
  return (
    <Card
      title="Awake and asleep"
      about={isCut ? `From its last ${count(MAX_EVENTS)} events.` : undefined}
      actions={<Choice label="Period" options={RANGES} value={range} onChange={setRange} />}
      isPadded
    >
      <Loaded query={trace}>
        {(events) => {
          const spans = spansOf(events, Date.now() - RANGE_MS[range], Date.now())
          return spans.length > 0 ? <Strip spans={spans} /> : <Empty title="No change of state is known" />
        }}
      </Loaded>
    </Card>
  )
}

export function Timeline({ sandbox }: { sandbox: Sandbox }): VNode {
  const trace = useTrace(sandbox)
  const [kind, setKind] = useState<(typeof KINDS)[number]>('all')
  return (
    <>
      <SleepChart trace={trace} />
      <Card
        title="Trace"
        about={`Newest first, up to ${MAX_ROWS} events.`}
        actions={<Choice label="Kind of event" options={KINDS} value={kind} onChange={setKind} />}
      >
        <Loaded query={trace}>
          {(events) => (
            <Table
              items={events
                .filter(({ type }) => KIND_TYPES[kind].test(type))
                .slice(-MAX_ROWS)
                .toReversed()}
              keyOf={({ seq }) => seq}
              empty={<Empty title="No such events" />}
              columns={[
                { title: 'Event', cell: ({ type }) => <code>{type}</code> },
                { title: 'Details', kind: 'text', cell: ({ seq, at, type, ...fields }) => pairs(fields) },
                { title: 'Time', kind: 'number', cell: ({ at }) => clockTime(at) },
              ]}
            />
          )}
        </Loaded>
      </Card>
    </>
  )
}
