import type { VNode } from 'preact'
import { useLocation } from 'preact-iso'
import type { Checkpoint, Sandbox } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { bytes } from '../format.ts'
import { pathTo } from '../paths.ts'
import { Button } from '../ui/button.tsx'
import { DialogButton } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { expiry, Time } from '../ui/values.tsx'

export function Checkpoints({ sandbox, onChange }: { sandbox: Sandbox; onChange: () => void }): VNode {
  const { checkpoints } = useAccount().catnap
  const { route } = useLocation()
  const canChange = useHasRole('developer')
  const list = useList(sandbox.id, (signal) => checkpoints.list({ sandbox: sandbox.id, signal }))
  const create = (field: FieldReader): Promise<void> =>
    sandbox.checkpoint({ name: field('name') || null, diskOnly: field('holds') === 'disk' }).then(list.reload)
  const fork = async (id: string): Promise<void> => {
    const [copy] = await checkpoints.fork(id)
    if (copy) route(pathTo('sandboxes', copy.id))
  }
  const actionsFor = ({ id, name }: Checkpoint): VNode => (
    <>
      <Button isSmall onPress={() => fork(id)}>
        Fork
      </Button>
      <DialogButton
        isSmall
        text="Roll back"
        title={`Roll back to ${name ?? id}?`}
        onSubmit={() => sandbox.rollback(id).then(onChange)}
      >
        <p>All that the sandbox has done since then is lost, unless another checkpoint has it.</p>
      </DialogButton>
      <DialogButton
        isSmall
        kind="danger"
        text="Delete"
        label={`Delete ${name ?? id}`}
        title={`Delete ${name ?? id}?`}
        onSubmit={() => checkpoints.delete(id).then(list.reload)}
      >
        <p>Sandboxes that were made from it go on.</p>
      </DialogButton>
    </>
  )
  const createButton = (
    <DialogButton kind="primary" text="New checkpoint" title="New checkpoint" submit="Create" onSubmit={create}>
      <Field label="Name" hint="Optional. Lower-case letters, digits and hyphens.">
        <input name="name" maxLength={63} autocomplete="off" />
      </Field>
      <Field label="Holds">
        <select name="holds">
          <option value="all">Files, memory and processes</option>
          <option value="disk">Files alone</option>
        </select>
      </Field>
    </DialogButton>
  )
  return (
    <Card title="Checkpoints" actions={canChange && createButton}>
      <ListTable
        list={list}
        keyOf={({ id }) => id}
        empty={<Empty title="No checkpoints">A checkpoint is a moment that you can go back to, or fork from.</Empty>}
        columns={[
          { title: 'Name', kind: 'text', cell: ({ id, name }) => (name ? <strong>{name}</strong> : <code>{id}</code>) },
          { title: 'Holds', cell: ({ diskOnly }) => (diskOnly ? 'files' : 'files and memory') },
          { title: 'Stored', kind: 'number', cell: ({ storedBytes }) => bytes(storedBytes) },
          { title: 'Taken', cell: ({ capturedAt }) => <Time at={capturedAt} /> },
          { title: 'Expires', cell: expiry },
          canChange && { title: 'Actions', kind: 'actions', cell: actionsFor },
        ]}
      />
    </Card>
  )
}
