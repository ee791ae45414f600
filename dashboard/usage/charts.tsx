import type { VNode } from 'preact'
import type { Cost, Savings, UsageRow } from '../../sdk/index.ts'
import { dollars } from '../format.ts'
import { Meter } from '../ui/values.tsx'
import { scaleFor } from './periods.ts'

const PARTS = [
  ['cpu', 'CPU', 'good'],
  ['memory', 'Memory', 'frozen'],
  ['storage', 'Storage', 'disk'],
] as const

function nameOf(day: string | undefined): string {
  return day ? new Date(day).toLocaleDateString(undefined, { month: 'short', day: 'numeric', timeZone: 'UTC' }) : ''
}

function Day({ day, cost, top }: { day: string; cost: Cost | undefined; top: number }): VNode {
  if (!cost) return <div />
  const parts = PARTS.map(([part, title]) => `${title} ${dollars(cost[part])}`).join(', ')
  const text = `${nameOf(day)}: ${dollars(cost.total)} (${parts})`
  return (
    <div role="img" aria-label={text} title={text}>
      {PARTS.map(([part, , tone]) => (
        <i class={tone} style={{ height: `${(100 * cost[part]) / top}%` }} />
      ))}
    </div>
  )
}

export function DailyCost({ days, rows, total }: { days: string[]; rows: UsageRow[]; total: Cost }): VNode {
  const costs = new Map(rows.map(({ key, costMicroUsd }) => [key, costMicroUsd]))
  const top = scaleFor(Math.max(...rows.map(({ costMicroUsd }) => costMicroUsd.total)))
  return (
    <>
      <div class="bars">
        <div class="scale" aria-hidden="true">
          {[top, top / 2, 0].map((amount) => (
            <span>{dollars(amount)}</span>
          ))}
        </div>
        <div class="plot">
          {days.map((day) => (
            <Day day={day} cost={costs.get(day)} top={top} />
          ))}
        </div>
        <div class="axis">
          <span>{nameOf(days[0])}</span>
          <span>{nameOf(days.at(-1))}</span>
        </div>
      </div>
      <ul class="legend">
        {PARTS.map(([part, title, tone]) => (
          <li>
            <i class={`dot ${tone}`} /> {title} <strong>{dollars(total[part])}</strong>
          </li>
        ))}
      </ul>
    </>
  )
}

export function PricedThreeWays({ costMicroUsd, withMinimumMicroUsd, alwaysOnMicroUsd }: Savings): VNode {
  const most = Math.max(1, costMicroUsd, withMinimumMicroUsd, alwaysOnMicroUsd)
  const ways: [string, number, tone: string][] = [
    ['With standby, as billed', costMicroUsd, 'good'],
    ['With a one-minute minimum', withMinimumMicroUsd, 'quiet'],
    ['Always on', alwaysOnMicroUsd, 'quiet'],
  ]
  return (
    <>
      {ways.map(([title, amount, tone]) => (
        <div class="way">
          <span>{title}</span>
          <strong>{dollars(amount)}</strong>
          <Meter label={title} share={amount / most} tone={tone} />
        </div>
      ))}
    </>
  )
}
