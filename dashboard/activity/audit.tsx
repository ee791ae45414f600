import type { ComponentChildren, VNode } from 'preact'
import { useAccount } from '../data/account.ts'
import { MAX_LISTED, take, useList } from '../data/use-list.ts'
import { useQuery } from '../data/use-query.ts'
import { clockTime } from '../format.ts'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { pairs } from '../ui/values.tsx'

export function AuditPage(): VNode {
  const { audit, keys } = useAccount().catnap
  const list = useList('all', (signal) => audit.list({ newestFirst: true, signal }), 10_000)
  const known = useQuery('keys', (signal) => take(keys.list({ signal }), MAX_LISTED)).data?.items
  // With its id too, since anyone who makes a key may give it another's name.
  const actorOf = (actor: string): ComponentChildren => {
    const name = known?.find(({ id }) => id === actor)?.name
    if (name === undefined) return <code>{actor}</code>
    return (
      <>
        {name} <code class="muted clip">{actor}</code>
      </>
    )
  }
  return (
    <Page title="Audit log" about="Who changed keys, secrets, policies, webhooks and caps.">
      <Card>
        <ListTable
          list={list}
          keyOf={({ seq }) => seq}
          empty={<Empty icon="audit" title="Nothing has been changed" />}
          columns={[
            { title: 'Action', cell: ({ type }) => <strong>{type}</strong> },
            { title: 'By', kind: 'text', cell: ({ actor }) => actorOf(actor) },
            { title: 'Details', kind: 'text', cell: ({ target, details }) => pairs({ target, ...details }) },
            { title: 'When', kind: 'number', cell: ({ at }) => clockTime(at) },
          ]}
        />
      </Card>
    </Page>
  )
}
