import type { ComponentChildren, VNode } from 'preact'
import type { Catnap, UsageGrouping, UsageOptions, UsageRow, UsageScope } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { download } from '../data/download.ts'
import { useList } from '../data/use-list.ts'
import { useParameter } from '../data/use-parameter.ts'
import { dollars, duration } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { Choice } from '../ui/choice.tsx'
import { Card } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { type Column, ListTable } from '../ui/table.tsx'
import { ItemLink } from '../ui/values.tsx'
import { REPORT_EVERY_MS } from './periods.ts'

const GROUPINGS = ['sandbox', 'day', 'run', 'label'] as const
type Grouping = (typeof GROUPINGS)[number]

const FIGURES: Column<UsageRow>[] = [
  { title: 'Awake', kind: 'number', cell: ({ runningMs }) => duration(runningMs) },
  { title: 'Asleep', kind: 'number', cell: ({ standbyMs }) => duration(standbyMs) },
  { title: 'CPU time', kind: 'number', cell: ({ activeCpuMs }) => duration(activeCpuMs) },
  { title: 'Always on', kind: 'number', cell: ({ comparedMicroUsd }) => dollars(comparedMicroUsd.alwaysOn) },
  { title: 'Cost', kind: 'number', cell: ({ costMicroUsd }) => <strong>{dollars(costMicroUsd.total)}</strong> },
]

async function* rowsOf(catnap: Catnap, options: UsageOptions): AsyncGenerator<UsageRow> {
  let cursor: string | undefined
  do {
    const { items, nextCursor } = await catnap.usage({ ...options, cursor })
    yield* items
    cursor = nextCursor ?? undefined
  } while (cursor)
}

function titleOf({ key, kind, name, deletedAt }: UsageRow, grouping: Grouping): ComponentChildren {
  if (key === null) return <span class="muted">Without a {grouping}</span>
  if (grouping === 'run') return <ItemLink section="runs" id={key} />
  if (kind === 'sandbox' && !deletedAt) return <ItemLink section="sandboxes" id={key} name={name} />
  const remarks = [kind !== 'sandbox' && kind, deletedAt && 'deleted'].filter(Boolean).join(', ')
  return (
    <>
      {name ?? key} {remarks && <span class="chip">{remarks}</span>}
    </>
  )
}

export function Breakdown({ scope }: { scope: UsageScope }): VNode {
  const { catnap } = useAccount()
  const [by, setBy] = useParameter('by')
  const [label, setLabel] = useParameter('label')
  const grouping = GROUPINGS.find((each) => each === by) ?? 'sandbox'
  const groupBy: UsageGrouping = grouping === 'label' ? `label:${label}` : grouping
  const isReady = groupBy !== 'label:'
  const list = useList(
    JSON.stringify([scope, groupBy]),
    (signal) => (isReady ? rowsOf(catnap, { ...scope, groupBy, signal }) : Promise.resolve([])),
    REPORT_EVERY_MS,
  )
  const save = async (): Promise<void> =>
    download(`usage-by-${grouping}-${scope.from}-${scope.to}.csv`, await catnap.usageCsv({ ...scope, groupBy }))
  const actions = (
    <>
      {grouping === 'label' && (
        <input
          class="short"
          aria-label="Label"
          placeholder="A label's key"
          maxLength={128}
          value={label}
          onInput={({ currentTarget }) => setLabel(currentTarget.value.trim())}
        />
      )}
      <Choice label="Group by" options={GROUPINGS} value={grouping} onChange={setBy} />
      {isReady && <Button onPress={save}>Download CSV</Button>}
    </>
  )
  const first: Column<UsageRow> = {
    title: grouping.charAt(0).toUpperCase() + grouping.slice(1),
    kind: 'text',
    cell: (row) => titleOf(row, grouping),
  }
  return (
    <Card title="Breakdown" actions={actions}>
      <ListTable
        list={list}
        columns={[first, ...FIGURES]}
        keyOf={({ key }) => JSON.stringify(key)}
        empty={<Empty title={isReady ? 'Nothing was used in this period' : "Enter a label's key, such as team"} />}
      />
    </Card>
  )
}
