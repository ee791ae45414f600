import type { VNode } from 'preact'
import { Field, Form } from '../ui/form.tsx'
import { Logo } from '../ui/icons.tsx'
import { Notice } from '../ui/states.tsx'

interface KeyFormProps {
  label: string
  onKey: (key: string) => Promise<void>
}

export function KeyForm({ label, onKey }: KeyFormProps): VNode {
  return (
    <Form submit="Sign in" onSubmit={(field) => onKey(field('key'))}>
      <Field label={label}>
        <input
          name="key"
          type="password"
          required
          maxLength={500}
          autocomplete="off"
          placeholder="catnap_…"
          autofocus
        />
      </Field>
    </Form>
  )
}

export function SignInPage({ problem, onKey }: { problem?: string; onKey: KeyFormProps['onKey'] }): VNode {
  return (
    <main class="sign-in">
      <div class="card">
        <Logo />
        <h1>Sign in to catnap</h1>
        {isSecureContext ? (
          <>
            {problem && <Notice tone="bad">{problem}</Notice>}
            <KeyForm label="A project's key, or the operator's" onKey={onKey} />
            <p class="muted">
              Or run <code>catnap dashboard</code> for a link that signs in.
            </p>
          </>
        ) : (
          <Notice tone="warn">
            This page came over plain HTTP, where anyone on the network could read a key or take over the session. Open
            it over HTTPS, or forward its port with <code>ssh -L</code> and open it on localhost.
          </Notice>
        )}
      </div>
    </main>
  )
}
