import { spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import { scratchPath } from '../durable-files.ts'
import { Cgroups } from './cgroups.ts'

/** VMMs get random ids in this range, far above those of people, services and subordinate ranges. */
export const VMM_UIDS = { min: 1_900_000_000, max: 2_100_000_000 }

export const NAMESPACE_FLAGS = ['--unshare-net', '--unshare-pid', '--unshare-ipc', '--unshare-uts']

/** The walls that this host can put around a VMM. seccomp needs no privilege, so it is always on. */
export interface Isolation {
  namespaces: boolean
  ownUid: boolean
  cgroups: Cgroups
}

function canChangeOwner(folder: string): boolean {
  const file = scratchPath(folder)
  fs.writeFileSync(file, '')
  try {
    fs.chownSync(file, VMM_UIDS.max, VMM_UIDS.max)
    return true
  } catch {
    // Not root, or root in a container that maps few ids.
    return false
  } finally {
    fs.rmSync(file)
  }
}

export function probeIsolation(stateFolder: string, delegatedCgroup?: string): Isolation {
  const namespaces =
    spawnSync('bwrap', [...NAMESPACE_FLAGS, '--ro-bind', '/', '/', 'true'], { timeout: 30_000 }).status === 0
  const name = `catnap-${createHash('sha256').update(stateFolder).digest('hex').slice(0, 12)}`
  // Without a mount namespace, a VMM with another uid could not pass through hostd's private folder.
  return {
    namespaces,
    ownUid: namespaces && canChangeOwner(stateFolder),
    cgroups: new Cgroups(name, stateFolder, delegatedCgroup),
  }
}

export function describeGaps({ namespaces, ownUid, cgroups }: Isolation): string[] {
  return [
    ...(namespaces ? [] : ['namespaces (a VMM sees the files and the network of the host)']),
    ...(ownUid ? [] : ['a uid for each VMM']),
    ...cgroups.missing.map((controller) => `the ${controller} cgroup`),
  ]
}
