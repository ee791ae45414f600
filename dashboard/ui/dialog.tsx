import type { ComponentChildren, VNode } from 'preact'
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks'
import { Button, type ButtonLook } from './button.tsx'
import { type FieldReader, Form } from './form.tsx'

interface DialogButtonProps extends ButtonLook {
  /** On the button, and by default also on the one that submits. */
  text: string
  title: string
  submit?: string
  /** What it gives is shown in the form's place. With nothing, the dialog closes. */
  onSubmit: (field: FieldReader) => Promise<VNode | void>
  children?: ComponentChildren
}

interface DialogProps extends DialogButtonProps {
  result: VNode | undefined
  onResult: (result: VNode) => void
  onClose: () => void
}

function Dialog({ text, title, submit, kind, result, onSubmit, onResult, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null)
  const titleId = useId()
  const close = (): void => dialog.current?.close()
  useLayoutEffect(() => dialog.current?.showModal(), [])
  useLayoutEffect(() => {
    if (result) dialog.current?.querySelector<HTMLElement>('button, a')?.focus()
  }, [result])
  const send = async (field: FieldReader): Promise<void> => {
    const shown = await onSubmit(field)
    if (shown) onResult(shown)
    else close()
  }
  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={onClose}>
      <h2 id={titleId}>{title}</h2>
      {result ? (
        <div class="stack">
          {result}
          <div class="actions">
            <Button kind="primary" onPress={close}>
              Done
            </Button>
          </div>
        </div>
      ) : (
        <Form submit={submit ?? text} isDangerous={kind === 'danger'} onSubmit={send} onCancel={close}>
          {children}
        </Form>
      )}
    </dialog>
  )
}

/** A button that asks for details, or for a confirmation, before it acts. */
export function DialogButton(props: DialogButtonProps): VNode {
  // A result opens the dialog again if it was closed meanwhile, since a key is shown only once.
  const [open, setOpen] = useState<{ result?: VNode } | null>(null)
  return (
    <>
      <Button kind={props.kind} isSmall={props.isSmall} label={props.label} onPress={() => setOpen({})}>
        {props.text}
      </Button>
      {open && (
        <Dialog
          {...props}
          result={open.result}
          onResult={(result) => setOpen({ result })}
          onClose={() => setOpen(null)}
        />
      )}
    </>
  )
}

export function ShownOnce({ what, value }: { what: string; value: string }): VNode {
  const [isCopied, setCopied] = useState(false)
  return (
    <>
      <p>Copy {what} now. It cannot be shown again.</p>
      <div class="shown-once">
        <code>{value}</code>
        <Button isSmall onPress={() => navigator.clipboard.writeText(value).then(() => setCopied(true))}>
          {isCopied ? 'Copied' : 'Copy'}
        </Button>
      </div>
    </>
  )
}
