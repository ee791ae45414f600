import type { VNode } from 'preact'
import type { Host } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { count, mebibytes } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { DialogButton, ShownOnce } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { Badge, Meter } from '../ui/values.tsx'

function memoryOf({ name, capacity }: Host): VNode | null {
  if (!capacity) return null
  const share = capacity.reservedMemoryMiB / capacity.memoryMiB
  return (
    <>
      {mebibytes(capacity.reservedMemoryMiB)} <span class="muted">of {mebibytes(capacity.memoryMiB)}</span>
      <Meter label={`Memory of ${name} in use`} share={share} tone={share > 0.9 ? 'warn' : 'frozen'} />
    </>
  )
}

function Actions({ host: { id, name, state }, onChange }: { host: Host; onChange: () => void }): VNode {
  const { hosts } = useAccount().catnap
  if (state === 'ready') {
    return (
      <DialogButton
        isSmall
        text="Drain"
        label={`Drain ${name}`}
        title={`Drain ${name}?`}
        onSubmit={() => hosts.drain(id).then(onChange)}
      >
        <p>Its sandboxes move away, which resets their connections, and it gets no new ones.</p>
      </DialogButton>
    )
  }
  return (
    <>
      {state === 'draining' && (
        <Button isSmall label={`Undrain ${name}`} onPress={() => hosts.undrain(id).finally(onChange)}>
          Undrain
        </Button>
      )}
      <DialogButton
        isSmall
        kind="danger"
        text="Remove"
        label={`Remove ${name}`}
        title={`Remove ${name}?`}
        onSubmit={() => hosts.remove(id).then(onChange)}
      >
        <p>This is refused while a sandbox or a checkpoint still needs it.</p>
      </DialogButton>
    </>
  )
}

export function HostsPage(): VNode {
  const { hosts } = useAccount().catnap
  const list = useList('all', (signal) => hosts.list({ signal }))
  const add = async (field: FieldReader): Promise<VNode> => {
    const { joinToken } = await hosts.add({ name: field('name'), region: field('region') || undefined })
    list.reload()
    return (
      <>
        <ShownOnce what="its join token" value={joinToken} />
        <p class="muted">It lets one hostd join, within an hour.</p>
      </>
    )
  }
  const addButton = (
    <DialogButton kind="primary" text="Add a host" title="Add a host" submit="Add" onSubmit={add}>
      <Field label="Name">
        <input name="name" required maxLength={63} autocomplete="off" />
      </Field>
      <Field label="Region">
        <input name="region" maxLength={63} placeholder="default" autocomplete="off" />
      </Field>
    </DialogButton>
  )
  return (
    <Page title="Hosts" about="The machines that run the sandboxes of every project." actions={addButton}>
      <Card>
        <ListTable
          list={list}
          keyOf={({ id }) => id}
          empty={
            <Empty icon="hosts" title="No hosts yet">
              Sandboxes need one to run on.
            </Empty>
          }
          columns={[
            { title: 'Name', cell: ({ name }) => <strong>{name}</strong> },
            { title: 'State', cell: ({ state }) => <Badge state={state} /> },
            { title: 'Region', cell: ({ region }) => region },
            {
              title: 'Guests',
              cell: ({ accelerator }) => accelerator && (accelerator === 'kvm' ? 'KVM' : <Badge state="emulated" />),
            },
            { title: 'Memory', kind: 'text', cell: memoryOf },
            { title: 'vCPUs', kind: 'number', cell: ({ capacity }) => capacity && count(capacity.reservedVcpus) },
            { title: 'Sandboxes', kind: 'number', cell: ({ capacity }) => capacity && count(capacity.sandboxes) },
            { title: 'Actions', kind: 'actions', cell: (host) => <Actions host={host} onChange={list.reload} /> },
          ]}
        />
      </Card>
    </Page>
  )
}
