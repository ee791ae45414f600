import type { VNode } from 'preact'
import { hasCode, type Sandbox } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { type Listed, useList } from '../data/use-list.ts'
import { useParameter } from '../data/use-parameter.ts'
import { useQuery } from '../data/use-query.ts'
import { count, duration, mebibytes, NONE, size } from '../format.ts'
import { type Held, HeldConnections } from '../sandbox/held.tsx'
import { Choice } from '../ui/choice.tsx'
import { Card, type Figure, Figures, Page } from '../ui/page.tsx'
import { Empty, Loaded } from '../ui/states.tsx'
import { type Column, More, Table } from '../ui/table.tsx'
import { ItemLink, labelChips, SandboxBadge, Time } from '../ui/values.tsx'
import { CreateSandbox } from './create.tsx'
import { matches, parseFilter } from './filter.ts'

const STATES = ['all', 'running', 'standby', 'paused', 'stopped', 'lost'] as const
/** Each of them is a request. */
const MAX_ASKED = 12

const COLUMNS: Column<Sandbox>[] = [
  { title: 'Name', cell: ({ id, info }) => <ItemLink section="sandboxes" id={id} name={info.name} /> },
  { title: 'State', cell: ({ info }) => <SandboxBadge {...info} /> },
  { title: 'Template', cell: ({ info }) => info.template },
  { title: 'Size', cell: ({ info }) => size(info) },
  { title: 'Labels', kind: 'text', cell: ({ info }) => labelChips(info.labels) },
  { title: 'Last wake', kind: 'number', cell: ({ info }) => info.lastWake && duration(info.lastWake.ms) },
  { title: 'Created', kind: 'number', cell: ({ info }) => <Time at={info.createdAt} /> },
]

function figuresOf({ items, isCut }: Listed<Sandbox>): Figure[] {
  const inState = (...states: string[]): Sandbox[] => items.filter(({ info }) => states.includes(info.state))
  const memoryOf = (some: Sandbox[]): string => mebibytes(some.reduce((sum, { info }) => sum + info.memoryMiB, 0))
  const [awake, asleep, lost] = [inState('running', 'creating'), inState('standby'), inState('lost')]
  return [
    { label: 'Sandboxes', value: count(items.length), note: isCut ? 'the newest; there are more' : 'in this list' },
    { label: 'Awake', tone: 'good', value: count(awake.length), note: `${memoryOf(awake)} of memory` },
    { label: 'Asleep', tone: 'frozen', value: count(asleep.length), note: `${memoryOf(asleep)} of memory` },
    {
      label: 'Paused or stopped',
      tone: 'warn',
      value: count(inState('paused', 'stopped').length),
      note: `${lost.length} lost`,
    },
  ]
}

/** They hold the place of the figures, so that the filter stays where it is while another list loads. */
const UNKNOWN = figuresOf({ items: [], isCut: false }).map((figure) => ({ ...figure, value: NONE, note: NONE }))

async function heldBy(sandbox: Sandbox, signal: AbortSignal): Promise<Held[]> {
  try {
    return (await sandbox.network.approvals({ signal })).map((approval) => ({ sandbox, approval }))
  } catch (error) {
    // The list lags behind a delete.
    if (hasCode(error, 'not_found')) return []
    throw error
  }
}

/** Of the sandboxes that can be holding something: those with an `ask` rule, awake or asleep on a host. */
function HeldInFleet({ sandboxes }: { sandboxes: Sandbox[] }): VNode | null {
  const asking = sandboxes
    .filter(({ info }) => info.host && /running|standby/.test(info.state))
    .filter(({ info }) => info.network.rules.some(({ action }) => action === 'ask'))
    .toSorted((a, b) =>
      (b.info.lastWake?.at ?? b.info.createdAt).localeCompare(a.info.lastWake?.at ?? a.info.createdAt),
    )
    .slice(0, MAX_ASKED)
  const load = async (signal: AbortSignal): Promise<Held[]> =>
    (await Promise.all(asking.map((sandbox) => heldBy(sandbox, signal)))).flat()
  const { data = [], reload } = useQuery('held', load, { everyMs: 3000 })
  return <HeldConnections held={data} namesSandbox onAnswered={reload} />
}

export function FleetPage(): VNode {
  const { catnap } = useAccount()
  const canChange = useHasRole('developer')
  const [stateText, setState] = useParameter('state')
  const [search, setSearch] = useParameter('search')
  const choice = STATES.find((each) => each === stateText) ?? 'all'
  const filter = parseFilter(search)
  const wanted = { state: choice === 'all' ? undefined : choice, labels: filter.labels }
  const list = useList(JSON.stringify(wanted), (signal) => catnap.sandboxes.list({ ...wanted, signal }), 2000)

  const empty =
    choice === 'all' && search === '' ? (
      <Empty icon="sandboxes" title="No sandboxes yet">
        <code>catnap sandbox create --connect</code> makes one and gives you its shell.
      </Empty>
    ) : (
      <Empty title="No sandbox matches" />
    )
  return (
    <Page title="Sandboxes" about="Looking at a sandbox does not wake it." actions={canChange && <CreateSandbox />}>
      <Figures figures={list.data ? figuresOf(list.data) : UNKNOWN} />
      {canChange && list.data && <HeldInFleet sandboxes={list.data.items} />}
      <Card>
        <div class="card-head">
          <input
            type="search"
            aria-label="Filter"
            placeholder="Filter by name, or by label:value"
            maxLength={500}
            value={search}
            onInput={({ currentTarget }) => setSearch(currentTarget.value)}
          />
          <Choice label="State" options={STATES} value={choice} onChange={(to) => setState(to === 'all' ? '' : to)} />
        </div>
        <Loaded query={list}>
          {({ items }) => (
            <Table
              items={items.filter(({ info }) => matches(info, filter))}
              columns={COLUMNS}
              keyOf={({ id }) => id}
              empty={empty}
            />
          )}
        </Loaded>
        <More list={list} />
      </Card>
    </Page>
  )
}
