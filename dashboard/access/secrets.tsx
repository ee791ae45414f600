import type { VNode } from 'preact'
import type { Secret } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { DialogButton } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { chips, expiry, Time } from '../ui/values.tsx'

function wordsOf(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean)
}

export function SecretsPage(): VNode {
  const { secrets } = useAccount().catnap
  const canChange = useHasRole('developer')
  const list = useList('all', (signal) => secrets.list({ signal }), 15_000)
  const store = async (field: FieldReader): Promise<void> => {
    const headers = field('headers') ? wordsOf(field('headers')) : undefined
    await secrets.set(field('name'), { value: field('value'), hosts: wordsOf(field('hosts')), headers })
    list.reload()
  }
  const remove = ({ name }: Secret): VNode => (
    <DialogButton
      isSmall
      kind="danger"
      text="Delete"
      label={`Delete ${name}`}
      title={`Delete ${name}?`}
      onSubmit={() => secrets.delete(name).then(list.reload)}
    >
      <p>Requests that need it are then refused.</p>
    </DialogButton>
  )
  const setButton = (
    <DialogButton kind="primary" text="Set a secret" title="Set a secret" submit="Store" onSubmit={store}>
      <Field label="Name" hint="It replaces a secret of the same name.">
        <input name="name" required maxLength={63} autocomplete="off" />
      </Field>
      <Field label="Value" hint="It can never be read again.">
        <input name="value" type="password" required autocomplete="off" />
      </Field>
      <Field label="Hosts" hint="It is sent to these alone. Separate them with commas.">
        <input name="hosts" required placeholder="api.example.com" autocomplete="off" />
      </Field>
      <Field label="Headers">
        <input name="headers" placeholder="Authorization, X-Api-Key" autocomplete="off" />
      </Field>
    </DialogButton>
  )
  return (
    <Page
      title="Secrets"
      about="A sandbox sees a placeholder. The value is put in on the way out."
      actions={canChange && setButton}
    >
      <Card>
        <ListTable
          list={list}
          keyOf={({ name }) => name}
          empty={
            <Empty icon="secrets" title="No secrets yet">
              Store an API key here, and an agent can use it without ever seeing it.
            </Empty>
          }
          columns={[
            { title: 'Name', cell: ({ name }) => <strong>{name}</strong> },
            { title: 'Kind', cell: ({ kind }) => kind },
            { title: 'Sent to', kind: 'text', cell: ({ hosts }) => chips(hosts) },
            { title: 'In headers', kind: 'text', cell: ({ headers }) => headers.join(', ') },
            { title: 'Expires', cell: expiry },
            { title: 'Changed', cell: ({ updatedAt }) => <Time at={updatedAt} /> },
            canChange && { title: 'Actions', kind: 'actions', cell: remove },
          ]}
        />
      </Card>
    </Page>
  )
}
