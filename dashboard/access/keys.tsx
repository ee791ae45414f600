import type { VNode } from 'preact'
import type { Key, Role } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { DialogButton, ShownOnce } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { Badge, Time } from '../ui/values.tsx'

const ROLES: [Role, string][] = [
  ['developer', 'uses sandboxes and all that they need'],
  ['viewer', 'reads lists and usage, and wakes nothing'],
  ['admin', 'also keys, webhooks, the cap and the audit log'],
]

export function KeysPage(): VNode {
  const { catnap, project } = useAccount()
  const list = useList('all', (signal) => catnap.keys.list({ signal }), 15_000)
  const create = async (field: FieldReader): Promise<VNode> => {
    const [role] = ROLES.find(([each]) => each === field('role')) ?? []
    const { apiKey } = await catnap.keys.create({ name: field('name'), role })
    list.reload()
    return <ShownOnce what="the key" value={apiKey} />
  }
  const revoke = ({ id, name }: Key): VNode => (
    <DialogButton
      isSmall
      kind="danger"
      text="Revoke"
      label={`Revoke ${name}`}
      title={`Revoke ${name}?`}
      onSubmit={() => catnap.keys.revoke(id).then(list.reload)}
    >
      <p>
        It stops working within 30 seconds, for good.
        {id === project?.keyId && ' You are signed in with it, and will be signed out.'}
      </p>
    </DialogButton>
  )
  const createButton = (
    <DialogButton kind="primary" text="New key" title="New key" submit="Create" onSubmit={create}>
      <Field label="Name">
        <input name="name" required maxLength={200} autocomplete="off" />
      </Field>
      <Field label="Role">
        <select name="role">
          {ROLES.map(([role, what]) => (
            <option value={role}>
              {role}: {what}
            </option>
          ))}
        </select>
      </Field>
    </DialogButton>
  )
  return (
    <Page title="Keys" about="They call the API, and sign in here." actions={createButton}>
      <Card>
        <ListTable
          list={list}
          keyOf={({ id }) => id}
          empty={<Empty icon="keys" title="No keys" />}
          columns={[
            {
              title: 'Name',
              kind: 'text',
              cell: ({ id, name }) => (
                <>
                  <strong>{name}</strong> {id === project?.keyId && <span class="chip">yours</span>}
                </>
              ),
            },
            { title: 'Role', cell: ({ role }) => role },
            { title: 'Ends in', cell: ({ hint }) => <code>{hint}</code> },
            { title: 'State', cell: ({ revokedAt }) => <Badge state={revokedAt ? 'revoked' : 'active'} /> },
            { title: 'Created', cell: ({ createdAt }) => <Time at={createdAt} /> },
            { title: 'Actions', kind: 'actions', cell: (key) => !key.revokedAt && revoke(key) },
          ]}
        />
      </Card>
    </Page>
  )
}
