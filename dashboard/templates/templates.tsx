import type { VNode } from 'preact'
import type { Template } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { bytes, size } from '../format.ts'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { type Column, ListTable } from '../ui/table.tsx'
import { Badge, chips, ItemLink, Time } from '../ui/values.tsx'

export const VERSION_COLUMNS: Column<Template>[] = [
  { title: 'State', cell: ({ state }) => <Badge state={state} /> },
  { title: 'Tags', kind: 'text', cell: ({ tags }) => chips(tags) },
  { title: 'From', cell: ({ kind }) => kind },
  { title: 'Size', cell: size },
  { title: 'Stored', kind: 'number', cell: ({ storedBytes }) => bytes(storedBytes) },
  { title: 'Created', kind: 'number', cell: ({ createdAt }) => <Time at={createdAt} /> },
]

const COLUMNS: Column<Template>[] = [
  { title: 'Name', cell: ({ name }) => <ItemLink section="templates" id={name} name={name} /> },
  { title: 'Version', cell: ({ version }) => version },
  ...VERSION_COLUMNS,
]

export function TemplatesPage(): VNode {
  const { templates } = useAccount().catnap
  const list = useList('all', (signal) => templates.list({ signal }))
  const empty = (
    <Empty icon="templates" title="No templates of your own yet">
      <code>catnap template build</code> makes one from a Dockerfile, an image, a dev container or a Compose file.
    </Empty>
  )
  return (
    <Page title="Templates" about="What sandboxes start from, beside the built-in base, code-interpreter and docker.">
      <Card>
        <ListTable list={list} columns={COLUMNS} keyOf={({ name }) => name} empty={empty} />
      </Card>
    </Page>
  )
}
