import type { VNode } from 'preact'
import type { ProjectEvent } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { type Column, ListTable } from '../ui/table.tsx'
import { Badge, ItemLink, Time } from '../ui/values.tsx'
import { Webhooks } from './webhooks.tsx'

const COLUMNS: Column<ProjectEvent>[] = [
  { title: 'Event', cell: ({ type }) => <Badge state={type.slice(type.indexOf('.') + 1)} text={type} /> },
  { title: 'Message', kind: 'text', cell: ({ message }) => message },
  { title: 'Sandbox', cell: ({ sandboxId }) => sandboxId && <ItemLink section="sandboxes" id={sandboxId} /> },
  { title: 'When', kind: 'number', cell: ({ at }) => <Time at={at} /> },
]

export function EventsPage(): VNode {
  const { events } = useAccount().catnap
  const list = useList('all', (signal) => events.list({ newestFirst: true, signal }))
  const empty = (
    <Empty icon="events" title="No events">
      Nothing has been lost, recovered or paused at a limit.
    </Empty>
  )
  return (
    <Page title="Events" about="What happened to the project without anyone asking for it.">
      <Card>
        <ListTable list={list} columns={COLUMNS} keyOf={({ seq }) => seq} empty={empty} />
      </Card>
      {useHasRole('admin') && <Webhooks />}
    </Page>
  )
}
