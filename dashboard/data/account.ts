import { createContext } from 'preact'
import { useContext } from 'preact/hooks'
import type { Catnap, DashboardIdentity, Role } from '../../sdk/index.ts'

export interface Account extends DashboardIdentity {
  catnap: Catnap
  addKey: (key: string) => Promise<void>
  signOut: () => Promise<void>
}

export const AccountContext = createContext<Account | null>(null)

export function useAccount(): Account {
  const account = useContext(AccountContext)
  if (!account) throw new Error('nobody is signed in')
  return account
}

const RANKS: Record<Role, number> = { viewer: 0, developer: 1, admin: 2 }

/** Decides only what is offered. The API decides what is allowed. */
export function useHasRole(role: Role): boolean {
  const { project } = useAccount()
  return project !== null && RANKS[project.role] >= RANKS[role]
}
