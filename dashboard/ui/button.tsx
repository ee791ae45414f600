import type { ComponentChildren, VNode } from 'preact'
import { useState } from 'preact/hooks'
import { messageOf } from '../format.ts'
import { showProblem } from './toasts.tsx'

export interface ButtonLook {
  kind?: 'primary' | 'danger'
  isSmall?: boolean
  /** Its name for a screen reader, where a table has many of its kind. */
  label?: string
}

interface ButtonProps extends ButtonLook {
  onPress: () => unknown
  children: ComponentChildren
}

/** It is busy until its action has ended, and tells of a failure. It is never `disabled`, which would drop the focus. */
export function Button({ kind, isSmall, label, onPress, children }: ButtonProps): VNode {
  const [isBusy, setBusy] = useState(false)
  const press = async (): Promise<void> => {
    setBusy(true)
    try {
      await onPress()
    } catch (error) {
      showProblem(messageOf(error))
    }
    setBusy(false)
  }
  return (
    <button
      type="button"
      class={['button', kind, isSmall && 'small'].filter(Boolean).join(' ')}
      aria-label={label}
      aria-disabled={isBusy}
      onClick={() => void (isBusy || press())}
    >
      {children}
    </button>
  )
}
