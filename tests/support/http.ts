/** Plain HTTP, for tests of statuses and headers. */

export interface Call {
  /** A token or the API key. Without one the call is a guest's. */
  as?: string;
  headers?: Record<string, string>;
  body?: Uint8Array<ArrayBuffer> | string;
}

export function call({ url }: { url: string }, method: string, path: string, { as, headers, body }: Call = {}) {
  const credential = as === undefined ? undefined : { authorization: `Bearer ${as}` };
  return fetch(`${url}${path}`, { method, headers: { ...credential, ...headers }, body, redirect: "manual" });
}

/** The status, and behind it an error's code: `204`, or `403 forbidden`. */
export async function verdict(answer: Response | Promise<Response>): Promise<string> {
  const response = await answer;
  const text = await response.text();
  return response.status >= 400 && text ? `${response.status} ${JSON.parse(text).error.code}` : `${response.status}`;
}
