import type { VNode } from 'preact'
import type { Webhook } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { DialogButton, ShownOnce } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { Badge, chips, Time } from '../ui/values.tsx'

export function Webhooks(): VNode {
  const { webhooks } = useAccount().catnap
  const list = useList('all', (signal) => webhooks.list({ signal }), 10_000)
  const create = async (field: FieldReader): Promise<VNode> => {
    const { secret } = await webhooks.create({ url: field('url') })
    list.reload()
    return <ShownOnce what="its signing secret" value={secret} />
  }
  const remove = ({ id, url }: Webhook): VNode => (
    <DialogButton
      isSmall
      kind="danger"
      text="Delete"
      title="Delete this webhook?"
      onSubmit={() => webhooks.delete(id).then(list.reload)}
    >
      <p>No more events are sent to {url}.</p>
    </DialogButton>
  )
  const createButton = (
    <DialogButton text="Add a webhook" title="Add a webhook" submit="Add" onSubmit={create}>
      <Field label="URL" hint="Each event is posted to it, signed by Standard Webhooks.">
        <input name="url" type="url" required placeholder="https://" autocomplete="off" />
      </Field>
    </DialogButton>
  )
  return (
    <Card title="Webhooks" actions={createButton}>
      <ListTable
        list={list}
        keyOf={({ id }) => id}
        empty={<Empty title="No webhooks">Add one to be told of each event.</Empty>}
        columns={[
          { title: 'URL', kind: 'text', cell: ({ url }) => <code>{url}</code> },
          { title: 'Events', cell: ({ types }) => (types ? chips(types) : 'all') },
          { title: 'State', cell: ({ state }) => <Badge state={state} /> },
          { title: 'Problem', kind: 'text', cell: ({ problem }) => problem },
          { title: 'Last delivery', cell: ({ deliveredAt }) => deliveredAt && <Time at={deliveredAt} /> },
          { title: 'Actions', kind: 'actions', cell: remove },
        ]}
      />
    </Card>
  )
}
