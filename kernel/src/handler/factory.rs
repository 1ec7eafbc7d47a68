use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::schema::{Side, prepare};
use super::writer::Writer;
use super::{About, Body, Handler, Inner, Json, Start};
use crate::grant::Subject;
use crate::request::Passed;
use crate::{Assets, Context, Error, Permission, Probe, Resource};

/// A handler being defined; see [`Handler::define`].
#[derive(Debug)]
#[must_use = "a definition does nothing until it is built"]
pub struct Definition {
    about: About,
    params_schema: Option<Value>,
    result_schema: Option<Value>,
}

impl Definition {
    pub(super) fn new(name: Arc<str>) -> Self {
        let about = About {
            name,
            description: String::new(),
            permission: None,
            other_permissions: Vec::new(),
            needs_rule: true,
            read_only: false,
            destructive: false,
            assets: Assets::new(),
        };
        Self { about, params_schema: None, result_schema: None }
    }

    /// Says what the method does, for a person or a model.
    pub fn describe(mut self, description: impl Into<String>) -> Self {
        self.about.description = description.into();
        self
    }

    /// Lets rules for `permission` cover this method, as well as rules that name the method.
    pub fn covered_by(mut self, permission: Permission) -> Self {
        self.about.permission = Some(permission);
        self
    }

    /// Declares another permission that its resources may need, so that rules can name it.
    pub fn also_uses(mut self, permission: Permission) -> Self {
        self.about.other_permissions.push(permission);
        self
    }

    /// Allows the method wherever no rule says otherwise. Gates still apply.
    pub fn needs_no_rule(mut self) -> Self {
        self.about.needs_rule = false;
        self
    }

    /// Hints to clients that it changes nothing.
    pub fn read_only(mut self) -> Self {
        self.about.read_only = true;
        self
    }

    /// Hints to clients that it may destroy data.
    pub fn destructive(mut self) -> Self {
        self.about.destructive = true;
        self
    }

    /// Declares the files and secrets that it relies on, for the host to keep from guests.
    pub fn assets(mut self, assets: Assets) -> Self {
        self.about.assets = assets;
        self
    }

    /// Uses this JSON Schema for the params instead of their type's. It is enforced in full, and
    /// a `$ref` to anywhere outside it is an error at registration. So is a schema whose check
    /// could hang or overflow the stack, such as one that recurses by two branches into one place.
    ///
    /// Prefer this to a hand-written `JsonSchema` impl: the structure that a type's schema
    /// describes (types, fields and variants) is left to its `Deserialize` impl to enforce.
    pub fn params_schema(mut self, schema: Value) -> Self {
        self.params_schema = Some(schema);
        self
    }

    /// As [`params_schema`](Self::params_schema), for the result.
    pub fn result_schema(mut self, schema: Value) -> Self {
        self.result_schema = Some(schema);
        self
    }

    /// Adds the step that finds the request's real resources, and prepares the body's input.
    ///
    /// Grants and gates judge those resources, and the body gets that input, so what was judged
    /// is what is used. It runs before anything is allowed: it must change nothing, and its errors
    /// should not tell what exists. It runs again after a wait for approval.
    ///
    /// ```
    /// use tenure_kernel::{Context, Handler, Permission, Probe, Resolved};
    ///
    /// const TOPICS: Permission = Permission::new("topics.post").matched_exactly();
    ///
    /// let post = Handler::define("topics.post")
    ///     .covered_by(TOPICS)
    ///     .resolve(|_: Probe, topic: String| async move {
    ///         let topic = topic.to_lowercase();
    ///         Ok(Resolved::new(topic.clone()).using(TOPICS.on(topic)))
    ///     })
    ///     .build(|_: Context, topic: String| async move { Ok(format!("posted to {topic}")) });
    /// ```
    pub fn resolve<P, T, Fut>(
        self,
        resolve: impl Fn(Probe, P) -> Fut + Send + Sync + 'static,
    ) -> Resolving<P, T>
    where
        Fut: Future<Output = Result<Resolved<T>, Error>> + Send + 'static,
    {
        let resolve = Box::new(move |probe, params| resolve(probe, params).boxed());
        Resolving { definition: self, resolve }
    }

    /// Finishes the handler with its body, which gets params that have passed their schema.
    ///
    /// The body must not block its thread, and any `await` in it may be its last: commit changes
    /// in [`Context::effect`], and leave clean-up to [`Context::defer`].
    pub fn build<P, R, Fut>(
        self,
        body: impl Fn(Context, P) -> Fut + Send + Sync + 'static,
    ) -> Handler
    where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + JsonSchema + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
    {
        let body = Arc::new(body);
        self.finish(false, move |cx: Context, params: P, write: Writer<R>| {
            if cx.0.role.route.cleared.is_some() {
                return Box::pin(write.after(body(cx, params)));
            }
            let body = body.clone();
            Box::pin(async move {
                cx.0.pass(&[Subject::Whole]).await?;
                write.result(body(cx, params).await?)
            })
        })
    }

    fn finish<P, R>(
        self,
        resolves: bool,
        run: impl Fn(Context, P, Writer<R>) -> Body + Send + Sync + 'static,
    ) -> Handler
    where
        P: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
    {
        let (params_schema, params) = prepare::<P>(Side::Params, self.params_schema);
        let (result_schema, result) = prepare::<R>(Side::Result, self.result_schema);
        let checkers = params.clone().and_then(|params| Ok((params, result.clone()?)));
        let start = params.and_then(|params| {
            let result = result?;
            Ok(Box::new(move |cx, json: &mut Json<'_>| {
                let as_text = matches!(json, Json::Text(_));
                let write = Writer::new(result.clone(), as_text);
                Ok(run(cx, params.read_params(json)?, write))
            }) as Start)
        });
        Handler(Arc::new(Inner {
            about: self.about,
            params_schema,
            result_schema,
            resolves,
            checkers,
            start,
        }))
    }
}

type Resolve<P, T> =
    Box<dyn Fn(Probe, P) -> BoxFuture<'static, Result<Resolved<T>, Error>> + Send + Sync>;

/// A [`Definition`] with a resolve step from params `P` to the body's input `T`.
#[must_use = "a definition does nothing until it is built"]
pub struct Resolving<P, T> {
    definition: Definition,
    resolve: Resolve<P, T>,
}

impl<P, T> Resolving<P, T>
where
    P: DeserializeOwned + JsonSchema + Clone + Send + 'static,
    T: Send + 'static,
{
    /// Finishes the handler with its body, as [`Definition::build`] does.
    pub fn build<R, Fut>(self, body: impl Fn(Context, T) -> Fut + Send + Sync + 'static) -> Handler
    where
        R: Serialize + JsonSchema + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
    {
        let steps = Arc::new((self.resolve, body));
        self.definition.finish(true, move |cx: Context, params: P, write: Writer<R>| {
            let steps = steps.clone();
            Box::pin(async move {
                let (resolve, body) = &*steps;
                let input = resolve_and_pass(&cx, resolve, params).await?;
                write.result(body(cx, input).await?)
            })
        })
    }
}

async fn resolve_and_pass<P: Clone, T>(
    cx: &Context,
    resolve: &Resolve<P, T>,
    params: P,
) -> Result<T, Error> {
    let spare = cx.0.role.route.scope.role.approver.is_some().then(|| params.clone());
    let resolved = resolve(Probe(cx.clone()), params).await;
    let resolved = resolved.map_err(|error| cx.0.refuse(error))?;
    let passed = cx.0.pass(&resolved.subjects).await?;
    let (Passed::ByApproval, Some(params)) = (passed, spare) else { return Ok(resolved.input) };

    drop(resolved.input);
    let again = resolve(Probe(cx.clone()), params).await?;
    if again.subjects != resolved.subjects {
        return Err(Error::denied("what was approved changed during the wait; ask again"));
    }
    cx.ensure_live()?;
    Ok(again.input)
}

impl<P, T> fmt::Debug for Resolving<P, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition.fmt(f)
    }
}

/// What a resolve step found: the resources to judge, and the input for the body.
#[derive(Debug)]
#[must_use]
pub struct Resolved<T> {
    input: T,
    subjects: Vec<Subject>,
}

impl<T> Resolved<T> {
    /// Until a resource under the handler's own permission is added, only a rule without a
    /// resource part allows the request.
    pub fn new(input: T) -> Self {
        Self { input, subjects: Vec::new() }
    }

    /// Adds a resource. Every one must be allowed.
    pub fn using(mut self, resource: Resource) -> Self {
        self.subjects.push(Subject::One(resource));
        self
    }

    /// Lets the request through if any resource at all could be allowed. The body must then leave
    /// out whatever [`Context::allows`] refuses, as a listing does.
    pub fn filtered(mut self) -> Self {
        self.subjects.push(Subject::Whichever);
        self
    }

    /// For a request that only goes on with what an earlier one was judged for, such as reading
    /// from a lease. It passes if any resource could be allowed, and an ask rule for the handler's
    /// permission does not ask again. One that names the method alone still does.
    pub fn follow_up(mut self) -> Self {
        self.subjects.push(Subject::FollowUp);
        self
    }
}
