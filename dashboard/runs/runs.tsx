import type { VNode } from 'preact'
import type { RunSummary } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { useParameter } from '../data/use-parameter.ts'
import { count, duration, score } from '../format.ts'
import { Choice } from '../ui/choice.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { type Column, ListTable } from '../ui/table.tsx'
import { Badge, chips, ItemLink, labelChips, Time } from '../ui/values.tsx'

const STATES = ['all', 'queued', 'running', 'succeeded', 'failed', 'blocked', 'cancelled'] as const

const COLUMNS: Column<RunSummary>[] = [
  { title: 'Run', cell: ({ id }) => <ItemLink section="runs" id={id} /> },
  { title: 'State', cell: ({ state }) => <Badge state={state} /> },
  { title: 'Tripped', cell: ({ findings }) => chips([...new Set(findings.map(({ guardrail }) => guardrail))]) },
  { title: 'Labels', kind: 'text', cell: ({ labels }) => labelChips(labels) },
  { title: 'Steps', kind: 'number', cell: ({ steps }) => count(steps) },
  { title: 'Score', kind: 'number', cell: (run) => run.score !== null && score(run.score) },
  { title: 'Took', kind: 'number', cell: ({ durationMs }) => durationMs !== null && duration(durationMs) },
  { title: 'Created', kind: 'number', cell: ({ createdAt }) => <Time at={createdAt} /> },
]

export function RunsPage(): VNode {
  const { runs } = useAccount().catnap
  const [stateText, setState] = useParameter('state')
  const choice = STATES.find((each) => each === stateText) ?? 'all'
  const list = useList(choice, (signal) => runs.list({ state: choice === 'all' ? undefined : choice, signal }), 3000)
  const empty =
    choice === 'all' ? (
      <Empty icon="runs" title="No runs yet">
        <code>catnap run start run.yaml</code> runs an agent, traced and held to its guardrails.
      </Empty>
    ) : (
      <Empty title={`No run is ${choice}`} />
    )
  return (
    <Page title="Runs" about="Each is one execution of an agent, watched from outside.">
      <Card>
        <div class="card-head">
          <Choice label="State" options={STATES} value={choice} onChange={(to) => setState(to === 'all' ? '' : to)} />
        </div>
        <ListTable list={list} columns={COLUMNS} keyOf={({ id }) => id} empty={empty} />
      </Card>
    </Page>
  )
}
