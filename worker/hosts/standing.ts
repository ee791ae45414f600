// The rules of leases and of placing, free of effects.
import type { Renewal } from '../../protocol/host-api.ts'
import type { Size } from '../../protocol/sandboxes.ts'
import { canRestore, type Hardware } from '../../protocol/snapshots.ts'

export interface LeasedHost extends Omit<Renewal, 'removed'> {
  id: string
  name: string
  /** By the host's clock. A renewal must be later than the last, which shuts out replays. */
  sentAtMs: number
  renewedAtMs: number
  expiresAtMs: number
  /** Since when its renewals have come without a gap. */
  steadySinceMs: number
  isDraining: boolean
  /** Its sandboxes have been taken from it. It starts empty if it returns. */
  isLost: boolean
}

type Term = Pick<LeasedHost, 'renewedAtMs' | 'expiresAtMs' | 'steadySinceMs'>

export function renewedTerm(last: Term | undefined, nowMs: number, leaseMs: number): Term {
  const isSteady = last !== undefined && nowMs - last.renewedAtMs < leaseMs / 2
  return { renewedAtMs: nowMs, expiresAtMs: nowMs + leaseMs, steadySinceMs: isSteady ? last.steadySinceMs : nowMs }
}

/** By then a host has surely fenced itself, even with a slow clock. */
export function fencedAtMs({ renewedAtMs, expiresAtMs }: Term): number {
  return expiresAtMs + (expiresAtMs - renewedAtMs) / 3
}

/**
 * A lapsed lease may be the Worker's fault. It is the host's only if a witness, which has just renewed, has got through
 * for a whole lease meanwhile.
 */
export function mayRevoke(host: Term, witness: Term): boolean {
  const nowMs = witness.renewedAtMs
  return nowMs > fencedAtMs(host) && nowMs - witness.steadySinceMs >= witness.expiresAtMs - nowMs
}

export interface Need {
  size: Size
  /** Null for a sandbox without memory to restore. */
  hardware: Hardware | null
  /** The host that may still have its blobs. */
  preferred: string | null
  avoided: string[]
  /** A sandbox that exists may go to a draining host, if no other can take it. */
  isNew: boolean
}

export function suits(host: LeasedHost, { hardware }: Pick<Need, 'hardware'>): boolean {
  return hardware === null || canRestore(host.repertoire, hardware)
}

export function hasRoom({ capacity }: LeasedHost, { memoryMiB, vcpus }: Size, placedMiB: number): boolean {
  const freeVcpus = (capacity.vcpus ?? Infinity) - capacity.reservedVcpus
  return memoryMiB <= capacity.memoryMiB - capacity.reservedMemoryMiB - placedMiB && vcpus <= freeVcpus
}

/** The hosts that could take a sandbox, best first. Reports are seconds old, so whether there is room is for them to say. */
export function rank(hosts: LeasedHost[], need: Need, nowMs: number, placedMiB: (id: string) => number): LeasedHost[] {
  const merits = (host: LeasedHost): number[] => [
    Number(need.size.memoryMiB <= host.capacity.memoryMiB),
    Number(hasRoom(host, need.size, placedMiB(host.id))),
    Number(!host.isDraining),
    Number(host.id === need.preferred),
    host.capacity.memoryMiB - host.capacity.reservedMemoryMiB - placedMiB(host.id),
  ]
  return hosts
    .filter((host) => host.expiresAtMs > nowMs && !need.avoided.includes(host.id) && suits(host, need))
    .filter((host) => !(need.isNew && host.isDraining))
    .map((host) => ({ host, score: merits(host) }))
    .toSorted((a, b) => b.score.map((merit, index) => merit - (a.score[index] ?? 0)).find(Boolean) ?? 0)
    .map(({ host }) => host)
}
