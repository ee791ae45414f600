import type { ComponentChildren, VNode } from 'preact'
import { useState } from 'preact/hooks'
import { messageOf } from '../format.ts'
import { Notice } from './states.tsx'

/** Gives a field's text, without spaces around it. */
export type FieldReader = (name: string) => string

interface FormProps {
  submit: string
  isDangerous?: boolean
  onSubmit: (field: FieldReader) => Promise<unknown>
  onCancel?: () => void
  children?: ComponentChildren
}

export function Form({ submit, isDangerous, onSubmit, onCancel, children }: FormProps): VNode {
  const [state, setState] = useState<{ isBusy: boolean; problem?: string }>({ isBusy: false })
  const send = async (form: HTMLFormElement): Promise<void> => {
    const data = new FormData(form)
    setState({ isBusy: true })
    const field: FieldReader = (name) => {
      const value = data.get(name)
      return typeof value === 'string' ? value.trim() : ''
    }
    setState({ isBusy: false, problem: await onSubmit(field).then(() => undefined, messageOf) })
  }
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault()
        if (!state.isBusy) void send(event.currentTarget)
      }}
    >
      {children}
      {state.problem && <Notice tone="bad">{state.problem}</Notice>}
      <div class="actions">
        {onCancel && (
          <button type="button" class="button" onClick={onCancel}>
            Cancel
          </button>
        )}
        <button class={isDangerous ? 'button primary danger' : 'button primary'} aria-disabled={state.isBusy}>
          {submit}
        </button>
      </div>
    </form>
  )
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ComponentChildren }): VNode {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
      {hint && <small>{hint}</small>}
    </label>
  )
}
