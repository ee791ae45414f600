import type { VNode } from 'preact'
import type { Preview, Sandbox } from '../../sdk/index.ts'
import { useHasRole } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { DialogButton, ShownOnce } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { Badge, expiry } from '../ui/values.tsx'

function Outside({ url, text = url }: { url: string; text?: string }): VNode {
  return (
    <a href={url} target="_blank" rel="noopener noreferrer">
      {text}
    </a>
  )
}

/** None is embedded, since a request to it would wake the sandbox. */
export function Previews({ sandbox }: { sandbox: Sandbox }): VNode {
  const canChange = useHasRole('developer')
  const list = useList(sandbox.id, (signal) => sandbox.previews.list({ signal }))
  const create = async (field: FieldReader): Promise<VNode> => {
    const hours = Number(field('hours'))
    const { browserUrl, public: isPublic } = await sandbox.previews.create({
      port: Number(field('port')),
      public: field('access') === 'public',
      expiresAt: hours > 0 ? new Date(Date.now() + hours * 3_600_000).toISOString() : null,
    })
    list.reload()
    return (
      <>
        {!isPublic && <ShownOnce what="its address" value={browserUrl} />}
        <p>
          <Outside url={browserUrl} text="Open the preview" />, which wakes the sandbox.
        </p>
      </>
    )
  }
  const revoke = ({ id, port }: Preview): VNode => (
    <DialogButton
      isSmall
      kind="danger"
      text="Revoke"
      title={`Revoke this preview of port ${port}?`}
      onSubmit={() => sandbox.previews.delete(id).then(list.reload)}
    >
      <p>Its token stops working, and its open connections are cut.</p>
    </DialogButton>
  )
  const createButton = (
    <DialogButton kind="primary" text="New preview" title="New preview" submit="Create" onSubmit={create}>
      <Field label="Port">
        <input
          name="port"
          type="number"
          required
          min={1}
          max={65_535}
          defaultValue={sandbox.info.services.find(({ port }) => port)?.port ?? ''}
        />
      </Field>
      <div class="fields">
        <Field label="Who may visit">
          <select name="access">
            <option value="private">Those with its token</option>
            <option value="public">Anyone with the address</option>
          </select>
        </Field>
        <Field label="Expires">
          <select name="hours">
            <option value="24">In a day</option>
            <option value="1">In an hour</option>
            <option value="0">Never</option>
          </select>
        </Field>
      </div>
    </DialogButton>
  )
  return (
    <Card
      title="Previews"
      about="A visit wakes the sandbox. A private one needs the address that it was made with."
      actions={canChange && createButton}
    >
      <ListTable
        list={list}
        keyOf={({ id }) => id}
        empty={<Empty title="No previews">A preview gives one of the sandbox's ports an address.</Empty>}
        columns={[
          { title: 'Address', kind: 'text', cell: ({ url }) => <Outside url={url} /> },
          { title: 'Port', cell: ({ port }) => port },
          { title: 'Access', cell: (preview) => <Badge state={preview.public ? 'public' : 'private'} /> },
          { title: 'Expires', cell: expiry },
          canChange && { title: 'Actions', kind: 'actions', cell: revoke },
        ]}
      />
    </Card>
  )
}
