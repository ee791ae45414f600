import type { VNode } from 'preact'
import type { SimulationSummary } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { count } from '../format.ts'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { type Column, ListTable } from '../ui/table.tsx'
import { Badge, ItemLink, Time } from '../ui/values.tsx'

/** `succeeded` says only that every run came to a result, so it must not read as a verdict. */
export function SimulationBadge({ state }: Pick<SimulationSummary, 'state'>): VNode {
  return <Badge state={state === 'succeeded' ? 'complete' : state} />
}

const COLUMNS: Column<SimulationSummary>[] = [
  { title: 'Name', kind: 'text', cell: ({ id, name }) => <ItemLink section="simulations" id={id} name={name} /> },
  { title: 'State', cell: ({ state }) => <SimulationBadge state={state} /> },
  { title: 'Runs ended', kind: 'number', cell: ({ ended, total }) => `${count(ended)} of ${count(total)}` },
  { title: 'Created', kind: 'number', cell: ({ createdAt }) => <Time at={createdAt} /> },
]

export function SimulationsPage(): VNode {
  const { simulations } = useAccount().catnap
  const list = useList('all', (signal) => simulations.list({ signal }), 3000)
  const empty = (
    <Empty icon="simulations" title="No simulations yet">
      <code>catnap simulate scenario.yaml</code> starts one.
    </Empty>
  )
  return (
    <Page title="Simulations" about="Variants of an agent, side by side on the same cases.">
      <Card>
        <ListTable list={list} columns={COLUMNS} keyOf={({ id }) => id} empty={empty} />
      </Card>
    </Page>
  )
}
