import { createHash, randomBytes } from 'node:crypto'
import type { GuestPreparation } from '../../protocol/guest.ts'
import type { Manifest } from '../../protocol/snapshots.ts'
import type { MachineRecord } from './records.ts'

export function lifeOf({ id, generation }: MachineRecord): string {
  return `${id}/${generation}`
}

function identityOf(id: string, authority: string): GuestPreparation['identity'] {
  // Derived, so that it is the same on every host.
  const machineId = createHash('sha256').update(`machine ${id}`).digest('hex').slice(0, 32)
  return { hostname: id, machineId, authority, entropy: randomBytes(32).toString('base64') }
}

/** For a guest that is no sandbox yet. */
export function placeholderPreparation(name: string, authority: string): GuestPreparation {
  return {
    identity: identityOf(name, authority),
    life: name,
    killsExecs: false,
    holdsInherited: false,
    sudo: false,
    mounts: [],
  }
}

export function preparationOf(record: MachineRecord, { killsExecs }: Manifest): GuestPreparation {
  const { id, authority, awaitsHook, settings } = record
  return {
    identity: identityOf(id, authority),
    life: lifeOf(record),
    killsExecs,
    holdsInherited: awaitsHook,
    sudo: settings.sudo,
    services: settings.serviceNames,
    workspace: settings.workspace?.path,
    mounts: [
      ...settings.volumes.map(({ slot: source, path, readOnly }) => ({ isDrive: false, source, path, readOnly })),
      ...settings.drives.map(({ id: source, path, readOnly }) => ({ isDrive: true, source, path, readOnly })),
    ],
  }
}
