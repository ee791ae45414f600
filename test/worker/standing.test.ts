import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { mayRevoke, rank, renewedTerm } from '../../worker/hosts/standing.ts'

const LEASE_MS = 30_000
const EVERY_MS = LEASE_MS / 6

/** Two hosts renew in turn, but not while `isCut`. Gives the times at which the second would be revoked. */
function revocations(isCut) {
  const terms = [undefined, undefined]
  const times = []
  for (let nowMs = 0; nowMs < 40 * LEASE_MS; nowMs += EVERY_MS / 2) {
    const host = (nowMs / (EVERY_MS / 2)) % 2
    if (nowMs > EVERY_MS && isCut(host, nowMs)) continue
    terms[host] = renewedTerm(terms[host], nowMs, LEASE_MS)
    if (host === 0 && terms[1] && mayRevoke(terms[1], terms[0]))
      times.push({ nowMs, expiredAtMs: terms[1].expiresAtMs })
  }
  return times
}

const span = fc.record({ fromMs: fc.nat(10 * LEASE_MS), forMs: fc.nat(10 * LEASE_MS) })
const covers = ({ fromMs, forMs }, nowMs) => nowMs >= fromMs && nowMs < fromMs + forMs

test('invariant 3: an outage of the Worker, of any length, revokes no host', async () => {
  await fc.assert(
    fc.property(span, (outage) => {
      expect(revocations((_, nowMs) => covers(outage, nowMs))).toEqual([])
    }),
  )
})

test('invariant 4: a host that stays silent is revoked, and only well after its lease has run out', async () => {
  await fc.assert(
    fc.property(span, fc.nat(20 * LEASE_MS), (outage, diesAtMs) => {
      const [first] = revocations((host, nowMs) => covers(outage, nowMs) || (host === 1 && nowMs >= diesAtMs))
      expect(first.nowMs).toBeGreaterThan(first.expiredAtMs + LEASE_MS / 4)
    }),
  )
})

const host = (id, { freeMiB = 1024, build = 'b', ...rest } = {}) => ({
  id,
  expiresAtMs: 1,
  isDraining: false,
  repertoire: { builds: [build], accelerator: 'tcg', devices: 1 },
  capacity: { memoryMiB: 4096, reservedMemoryMiB: 4096 - freeMiB, vcpus: null, reservedVcpus: 0 },
  ...rest,
})

test('placement wants a compatible host with room, and then the one that has the snapshot', () => {
  const hosts = [
    host('draining', { isDraining: true, freeMiB: 4096 }),
    host('full', { freeMiB: 0 }),
    host('tight', { freeMiB: 512 }),
    host('roomy', { freeMiB: 2048 }),
    host('other-build', { build: 'c', freeMiB: 4000 }),
    host('down', { expiresAtMs: 0 }),
  ]
  const ranked = (need) =>
    rank(
      hosts,
      { size: { memoryMiB: 512, vcpus: 1 }, hardware: null, preferred: null, avoided: [], ...need },
      0,
      () => 0,
    ).map(({ id }) => id)
  const hardware = { build: 'b', accelerator: 'tcg', devices: 1 }
  expect(ranked({ isNew: true })).toEqual(['other-build', 'roomy', 'tight', 'full'])
  expect(ranked({ hardware, preferred: 'tight' })).toEqual(['tight', 'roomy', 'draining', 'full'])
  expect(ranked({ hardware, preferred: 'full', avoided: ['roomy'] })).toEqual(['tight', 'draining', 'full'])
})
