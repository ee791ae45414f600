import type { VNode } from 'preact'
import { useLocation } from 'preact-iso'
import type { Sandbox } from '../../sdk/index.ts'
import { pathTo } from '../paths.ts'
import { Button } from '../ui/button.tsx'
import { DialogButton } from '../ui/dialog.tsx'

export function Actions({ sandbox, onChange }: { sandbox: Sandbox; onChange: () => void }): VNode {
  const { route } = useLocation()
  const { state, name } = sandbox.info
  const isLive = state === 'running' || state === 'standby'
  // One button for the three, so that it keeps the focus.
  const [text, act] =
    state === 'running'
      ? ['Sleep', () => sandbox.standby()]
      : state === 'standby'
        ? ['Wake', () => sandbox.wake()]
        : ['Resume', () => sandbox.resume()]
  return (
    <>
      {(isLive || state === 'paused' || state === 'stopped') && (
        <Button onPress={() => act().finally(onChange)}>{text}</Button>
      )}
      {isLive && <Button onPress={() => sandbox.pause().finally(onChange)}>Pause</Button>}
      {(isLive || state === 'paused') && (
        <DialogButton text="Stop" title={`Stop ${name ?? sandbox.id}?`} onSubmit={() => sandbox.stop().then(onChange)}>
          <p>Its processes and memory are dropped. Its files stay, and it boots afresh when you resume it.</p>
        </DialogButton>
      )}
      <DialogButton
        kind="danger"
        text="Delete"
        title={`Delete ${name ?? sandbox.id}?`}
        onSubmit={() => sandbox.delete().then(() => route(pathTo('sandboxes')))}
      >
        <p>Its files and memory are gone for good. Its checkpoints stay.</p>
      </DialogButton>
    </>
  )
}
