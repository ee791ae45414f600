import type { VNode } from 'preact'
import { useLocation } from 'preact-iso'
import { useAccount } from '../data/account.ts'
import { pathTo } from '../paths.ts'
import { DialogButton } from '../ui/dialog.tsx'
import { Field, type FieldReader } from '../ui/form.tsx'

export function CreateSandbox(): VNode {
  const { catnap } = useAccount()
  const { route } = useLocation()
  const create = async (field: FieldReader): Promise<void> => {
    const numberIn = (name: string): number | undefined => (field(name) ? Number(field(name)) : undefined)
    const { id } = await catnap.sandboxes.create({
      name: field('name') || null,
      template: field('template') || undefined,
      vcpus: numberIn('vcpus'),
      memoryMiB: numberIn('memoryMiB'),
      diskMiB: numberIn('diskMiB'),
      network: { default: field('network') === 'deny' ? 'deny' : 'allow' },
    })
    route(pathTo('sandboxes', id))
  }
  return (
    <DialogButton kind="primary" text="New sandbox" title="New sandbox" submit="Create" onSubmit={create}>
      <Field label="Name" hint="Optional. Lower-case letters, digits and hyphens.">
        <input name="name" maxLength={63} autocomplete="off" />
      </Field>
      <Field label="Template" hint="Sizes that you leave out are the template's.">
        <input name="template" maxLength={192} placeholder="base" autocomplete="off" />
      </Field>
      <div class="fields">
        <Field label="vCPUs">
          <input name="vcpus" type="number" min={1} />
        </Field>
        <Field label="Memory, MiB">
          <input name="memoryMiB" type="number" min={256} step={128} />
        </Field>
        <Field label="Disk, MiB">
          <input name="diskMiB" type="number" min={1024} />
        </Field>
      </div>
      <Field label="Network">
        <select name="network">
          <option value="allow">Open</option>
          <option value="deny">Closed</option>
        </select>
      </Field>
    </DialogButton>
  )
}
