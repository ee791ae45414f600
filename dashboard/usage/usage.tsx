import type { VNode } from 'preact'
import type { Savings } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useParameter } from '../data/use-parameter.ts'
import { useQuery } from '../data/use-query.ts'
import { dollars, duration, percent } from '../format.ts'
import { Choice } from '../ui/choice.tsx'
import { Card, type Figure, Figures, Page } from '../ui/page.tsx'
import { Empty, Loaded } from '../ui/states.tsx'
import { Breakdown } from './breakdown.tsx'
import { DailyCost, PricedThreeWays } from './charts.tsx'
import { daysOf, PERIODS, REPORT_EVERY_MS } from './periods.ts'
import { PricesCard, SpendCard } from './spend.tsx'

function figuresOf(savings: Savings, activeCpuMs: number): Figure[] {
  const { costMicroUsd, savedMicroUsd, alwaysOnMicroUsd, runningMs, standbyMs, idleRatio } = savings
  const share =
    alwaysOnMicroUsd > 0 ? `${percent(savedMicroUsd / alwaysOnMicroUsd)} less than always on` : 'against always on'
  return [
    { label: 'Cost', value: dollars(costMicroUsd), note: 'in this period' },
    { label: 'Saved', value: dollars(savedMicroUsd), note: share },
    { label: 'Awake', tone: 'good', value: duration(runningMs), note: `${duration(activeCpuMs)} of CPU` },
    { label: 'Asleep', tone: 'frozen', value: duration(standbyMs), note: `${percent(idleRatio ?? 0)} of the time` },
  ]
}

export function UsagePage(): VNode {
  const { catnap } = useAccount()
  const [periodText, setPeriod] = useParameter('period')
  const period = PERIODS.find((each) => each === periodText) ?? '30 days'
  const days = daysOf(period, Date.now())
  const scope = { from: days[0], to: days.at(-1) }
  const query = useQuery(
    JSON.stringify(scope),
    (signal) => Promise.all([catnap.savings({ ...scope, signal }), catnap.usage({ ...scope, groupBy: 'day', signal })]),
    { everyMs: REPORT_EVERY_MS },
  )
  return (
    <Page
      title="Usage"
      about="Metered to the millisecond, with no minimum. Days are in UTC."
      actions={<Choice label="Period" options={PERIODS} value={period} onChange={setPeriod} />}
    >
      <Loaded query={query}>
        {([savings, { items, total }]) => (
          <>
            <Figures figures={figuresOf(savings, total.activeCpuMs)} />
            <div class="columns">
              <Card title="Cost by day" isPadded>
                {total.costMicroUsd.total > 0 ? (
                  <DailyCost days={days} rows={items} total={total.costMicroUsd} />
                ) : (
                  <Empty icon="usage" title="No cost in this period" />
                )}
              </Card>
              <Card title="The same use, priced three ways" isPadded>
                <PricedThreeWays {...savings} />
              </Card>
            </div>
          </>
        )}
      </Loaded>
      <Breakdown scope={scope} />
      <div class="columns">
        <SpendCard />
        <PricesCard />
      </div>
    </Page>
  )
}
