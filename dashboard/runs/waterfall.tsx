import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { TraceEvent } from '../../sdk/index.ts'
import { count, duration, plainText, textOf } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { Choice } from '../ui/choice.tsx'
import { Facts } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { outcomeOf, type Step, stepsOf } from './steps.ts'

const ROWS = 300
const KINDS = ['all', 'programs', 'requests', 'files', 'agent', 'findings'] as const
type Kind = (typeof KINDS)[number]
const KIND_TYPES: [Kind, RegExp, tone: string][] = [
  ['programs', /^program/, 'frozen'],
  ['requests', /^(request|connection)/, 'disk'],
  ['files', /^file/, 'quiet'],
  ['agent', /^/, 'good'],
]

function kindOf({ type }: Step): (typeof KIND_TYPES)[number] | undefined {
  return KIND_TYPES.find(([, pattern]) => pattern.test(type))
}

function Row({ step, startMs, totalMs }: { step: Step; startMs: number; totalMs: number }): VNode {
  const [isOpen, setOpen] = useState(false)
  const { number, type, title, atMs, durationMs, fields, findings } = step
  const share = (ms: number): string => `${(100 * ms) / totalMs}%`
  const facts = Object.entries(fields).map(([name, value]) => [
    name,
    textOf(value) && <code>{plainText(textOf(value))}</code>,
  ])
  return (
    <li class={findings.length > 0 ? 'bad tripped' : kindOf(step)?.[2]}>
      <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
        <summary>
          <span class="muted step-number">{number}</span>
          <span class="step-type">{type}</span>
          <code class="clip">{plainText(title)}</code>
          <span class="muted step-end">
            {[outcomeOf(step), durationMs !== null && duration(durationMs)].filter(Boolean).join(' · ')}
          </span>
          <span class="step-track">
            <i style={{ left: share(atMs - startMs), width: share(durationMs ?? 0) }} />
          </span>
        </summary>
        {isOpen && (
          <Facts
            facts={{
              began: `after ${duration(atMs - startMs)}`,
              ...Object.fromEntries(facts.filter(([, shown]) => shown)),
            }}
          />
        )}
      </details>
      {findings.map((finding) => (
        <p class="finding">{plainText(finding)}</p>
      ))}
    </li>
  )
}

export function Waterfall({ events }: { events: TraceEvent[] }): VNode {
  const [kind, setKind] = useState<Kind>('all')
  const [rows, setRows] = useState(ROWS)
  const steps = stepsOf(events)
  if (steps.length === 0) return <Empty title="No steps yet" />
  const startMs = Math.min(...steps.map(({ atMs }) => atMs))
  const totalMs = Math.max(1, ...steps.map(({ atMs, durationMs }) => atMs + (durationMs ?? 0) - startMs))
  const chosen = steps.filter((step) =>
    kind === 'findings' ? step.findings.length > 0 : kind === 'all' || kindOf(step)?.[0] === kind,
  )
  return (
    <>
      <div class="card-head">
        <Choice label="Kind of step" options={KINDS} value={kind} onChange={setKind} />
        <span class="muted">
          {count(chosen.length)} of {count(steps.length)} steps, over {duration(totalMs)}
        </span>
      </div>
      <ol class="steps">
        {chosen.slice(0, rows).map((step) => (
          <Row key={step.number} step={step} startMs={startMs} totalMs={totalMs} />
        ))}
      </ol>
      {chosen.length > rows && (
        <div class="card-foot">
          <Button onPress={() => setRows(rows + ROWS)}>Show more</Button>
        </div>
      )}
    </>
  )
}
