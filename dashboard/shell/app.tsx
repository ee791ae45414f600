import type { VNode } from 'preact'
import { useEffect, useMemo, useState } from 'preact/hooks'
import { LocationProvider } from 'preact-iso'
import { hasCode } from '../../sdk/index.ts'
import { type Account, AccountContext } from '../data/account.ts'
import { clientFor, PROOF_ITEM, resume, type SignedIn, signIn, signOut, takeLink } from '../data/session.ts'
import { messageOf } from '../format.ts'
import { ROOT } from '../paths.ts'
import { showProblem, Toasts } from '../ui/toasts.tsx'
import { Frame } from './frame.tsx'
import { SignInPage } from './sign-in.tsx'

interface State {
  session: SignedIn | null
  /** Why there is none. */
  problem?: string
}

export function App(): VNode | null {
  const [state, setState] = useState<State | null>(null)

  const refresh = async (problem?: string): Promise<void> => {
    try {
      const session = await resume()
      if (session && problem) showProblem(problem)
      setState((before) => ({ session, problem: session ? undefined : (problem ?? before?.problem) }))
    } catch (error) {
      const isOver = hasCode(error, 'unauthenticated')
      setState((before) => (before?.session && !isOver ? before : { session: null, problem: messageOf(error) }))
    }
  }
  const addKey = async (key: string): Promise<void> => {
    await signIn({ key })
    await refresh()
  }

  useEffect(() => {
    const arrive = async (): Promise<void> => {
      const link = takeLink()
      await refresh(link === null ? undefined : await signIn({ link }).then(() => undefined, messageOf))
    }
    addEventListener('hashchange', () => void arrive())
    addEventListener('storage', ({ key }) => void (key === PROOF_ITEM && refresh()))
    void arrive()
  }, [])

  const session = state?.session
  const account = useMemo(
    (): Account | null =>
      session
        ? {
            ...session,
            catnap: clientFor(session, () => void refresh()),
            addKey,
            signOut: () => signOut().then(() => refresh()),
          }
        : null,
    [session?.proof],
  )

  if (!state) return null
  if (!account) return <SignInPage problem={state.problem} onKey={addKey} />
  return (
    <AccountContext.Provider value={account}>
      <LocationProvider scope={ROOT}>
        <Frame key={session?.proof} />
      </LocationProvider>
      <Toasts />
    </AccountContext.Provider>
  )
}
