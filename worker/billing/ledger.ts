import type { Env } from '../env.ts'
import type { LedgerObject } from './ledger-object.ts'

export function ledgerOf({ env, projectId }: { env: Env; projectId: string }): DurableObjectStub<LedgerObject> {
  return env.LEDGERS.getByName(projectId)
}
