use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{ServerCapabilities, ServerConfig};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::work::{Echo, park};

struct Server {
    tools: ToolRouter<Self>,
}

/// Results are text alone: structured content would be sent twice.
#[tool_router]
impl Server {
    #[tool(name = "bench.echo")]
    async fn echo(&self, Parameters(echo): Parameters<Echo>) -> String {
        serde_json::to_string(&echo).unwrap_or_default()
    }

    /// rmcp drops no handler, so this one watches its token.
    #[tool(name = "bench.park")]
    async fn park(&self, Parameters(echo): Parameters<Echo>, token: CancellationToken) -> String {
        park(echo, token.cancelled()).await.text
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }
}

/// A client whose server is at the other end of a pipe in memory.
pub(crate) async fn in_process() -> crate::Result<RunningService<RoleClient, ()>> {
    let (client, server) = tokio::io::duplex(64 << 10);
    tokio::spawn(serve(server));
    Ok(().serve(client).await?)
}

pub(crate) async fn serve(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> crate::Result {
    Server { tools: Server::tool_router() }.serve(stream).await?.waiting().await?;
    Ok(())
}
