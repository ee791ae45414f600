// What a project's object does without being called.
import { sweep } from '../archive/archive.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { tendBuilds } from '../templates/builds.ts'
import { checkReservations, CONFIRM_WITHIN_MS } from './creation.ts'
import type { Holdings } from './holdings.ts'

/** One batch of each kind. */
export async function finishWork(holdings: Holdings): Promise<void> {
  const { env, projectId, forks, catalog, drives, stock, references } = holdings
  await checkReservations(holdings)
  await forks.tidy()
  await catalog.retire()
  await drives.eraseDeleted(env)
  await tendBuilds(holdings)
  await stock.hand((readings) => ledgerOf(holdings).postStock(readings))
  await sweep(env, projectId, references)
}

/** When `finishWork` next has something to do, or null. */
export function nextWorkMs(holdings: Holdings, nowMs: number): number | null {
  const { registry, drives, stock, templates, contexts, forks, catalog, references } = holdings
  const times = [
    registry.unconfirmed(nowMs).length > 0 ? nowMs + CONFIRM_WITHIN_MS : null,
    drives.hasDeleted || stock.hasNews || templates.due(1).length > 0 ? nowMs : null,
    contexts.nextSweepMs(),
    forks.nextCheckMs(),
    catalog.nextExpiryMs(),
    references.nextSweepMs(),
  ].filter((time) => time !== null)
  return times.length === 0 ? null : Math.max(nowMs, Math.min(...times))
}
