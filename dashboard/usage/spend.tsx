import type { VNode } from 'preact'
import type { Prices, Spend } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { useQuery } from '../data/use-query.ts'
import { dollars } from '../format.ts'
import { DialogButton } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card, Facts } from '../ui/page.tsx'
import { Loaded, Notice } from '../ui/states.tsx'
import { Meter } from '../ui/values.tsx'
import { REPORT_EVERY_MS } from './periods.ts'

function Spent({ spentMicroUsd, monthlySpendCapUsd, operatorCapUsd, isCapped }: Spend): VNode {
  const capUsd = Math.min(monthlySpendCapUsd ?? Infinity, operatorCapUsd ?? Infinity)
  const share = isCapped ? 1 : spentMicroUsd / (capUsd * 1e6)
  const whose = capUsd === monthlySpendCapUsd ? 'a' : "the operator's"
  return (
    <>
      <div>
        <strong class="large">{dollars(spentMicroUsd)}</strong>{' '}
        <span class="muted">{capUsd === Infinity ? 'with no cap' : `of ${whose} cap of ${dollars(capUsd * 1e6)}`}</span>
        {capUsd < Infinity && (
          <Meter label="Spent of the cap" share={share} tone={isCapped ? 'bad' : share > 0.8 ? 'warn' : 'good'} />
        )}
      </div>
      {isCapped ? (
        <Notice tone="bad">The project is at its cap, so its sandboxes are paused. Nothing is deleted.</Notice>
      ) : (
        <p class="muted">At its cap, a project's sandboxes are paused. Nothing is deleted.</p>
      )}
    </>
  )
}

export function SpendCard(): VNode {
  const { spend } = useAccount().catnap
  const query = useQuery('spend', (signal) => spend.get({ signal }), { everyMs: REPORT_EVERY_MS })
  const setCap = (field: FieldReader): Promise<void> =>
    spend.update({ monthlySpendCapUsd: field('cap') ? Number(field('cap')) : null }).then(query.reload)
  const button = (
    <DialogButton isSmall text="Set a cap" title="Monthly spend cap" submit="Save" onSubmit={setCap}>
      <Field label="US dollars a month" hint="Leave it empty for no cap. Months are counted in UTC.">
        <input name="cap" type="number" min={0} step="any" defaultValue={query.data?.monthlySpendCapUsd ?? ''} />
      </Field>
    </DialogButton>
  )
  // Before the cap is known its field would be empty, and saving that removes it.
  const canSet = useHasRole('admin') && query.data !== undefined
  return (
    <Card title="This month's spend" actions={canSet && button} isPadded>
      <Loaded query={query}>{(data) => <Spent {...data} />}</Loaded>
    </Card>
  )
}

function factsOf(prices: Prices): Record<string, string> {
  return {
    CPU: `${dollars(prices.vcpuHourUsd * 1e6)} a vCPU-hour, as ${prices.cpuBasis}`,
    Memory: `${dollars(prices.memoryGiBHourUsd * 1e6)} a GiB-hour awake, as ${prices.memoryBasis}`,
    Storage: `${dollars(prices.storageGiBMonthUsd * 1e6)} a GiB-month`,
  }
}

export function PricesCard(): VNode {
  const { prices } = useAccount().catnap
  const query = useQuery('prices', (signal) => prices.get({ signal }))
  return (
    <Card title="Prices">
      <Loaded query={query}>{(data) => <Facts facts={factsOf(data)} />}</Loaded>
    </Card>
  )
}
