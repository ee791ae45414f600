import type { VNode } from 'preact'
import { useEffect, useRef, useState } from 'preact/hooks'
import type { Sandbox, SandboxState } from '../../sdk/index.ts'
import { messageOf } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { Icon } from '../ui/icons.tsx'
import { Shell, type ShellStatus } from './shell.ts'

function describe(status: ShellStatus, state: SandboxState): string {
  if (state !== 'running' && state !== 'standby') return `The sandbox is ${state}.`
  switch (status.phase) {
    case 'idle':
      return state === 'standby' ? 'Asleep. Type to wake it.' : 'Type to start a shell.'
    case 'connecting':
      return 'Connecting. Keep typing: nothing is lost.'
    case 'reconnecting':
      return 'Connecting again. Keep typing: nothing is lost.'
    case 'connected':
      return state === 'standby' ? 'Asleep. Your next key wakes it.' : 'Connected.'
    case 'ended':
      return `${status.why} Type to start another.`
    case 'failed':
      return `${status.why} What you typed was not sent.`
  }
}

export function Terminal({ sandbox, isShown }: { sandbox: Sandbox; isShown: boolean }): VNode {
  const { state } = sandbox.info
  const [shell, setShell] = useState<Shell | null>(null)
  const [status, setStatus] = useState<ShellStatus>({ phase: 'idle' })
  const parent = useRef<HTMLDivElement>(null)
  const bar = useRef<HTMLDivElement>(null)
  const canType = state === 'running' || state === 'standby'

  useEffect(() => {
    let made: Shell | undefined
    const load = async (): Promise<void> => {
      const { openScreen } = await import('./xterm.ts')
      if (!parent.current) return
      const screen = openScreen(parent.current)
      // The shell gets Tab and Escape, so the keyboard needs another way out.
      screen.xterm.attachCustomKeyEventHandler(({ ctrlKey, key }) => {
        if (ctrlKey && key === ']') bar.current?.focus()
        return !(ctrlKey && key === ']')
      })
      setShell((made = new Shell(sandbox, screen, setStatus)))
    }
    load().catch((error: unknown) => setStatus({ phase: 'failed', why: `${messageOf(error)}. Load the page again.` }))
    return () => made?.close()
  }, [])

  useEffect(() => {
    shell?.setCanType(canType)
    const observer = new ResizeObserver(() => shell?.fit(state === 'running'))
    if (parent.current) observer.observe(parent.current)
    return () => observer.disconnect()
  }, [shell, state])

  useEffect(() => {
    if (isShown) shell?.focus()
  }, [shell, isShown])

  const canConnect = canType && ['idle', 'ended', 'failed'].includes(status.phase)
  return (
    <section class="card console" aria-label="Terminal" hidden={!isShown}>
      <div class="console-bar" ref={bar} tabIndex={-1}>
        <span role="status">
          {state === 'standby' && <Icon name="moon" />} {describe(status, state)}
        </span>
        <span class="keys">
          <kbd>Ctrl</kbd> <kbd>]</kbd> leaves the terminal
        </span>
        {canConnect && (
          <Button
            isSmall
            onPress={() => {
              shell?.focus()
              void shell?.connect()
            }}
          >
            Connect
          </Button>
        )}
      </div>
      <div class="console-screen" ref={parent} />
    </section>
  )
}
