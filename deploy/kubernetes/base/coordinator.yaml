apiVersion: apps/v1
kind: Deployment
metadata:
  name: resurgo-coordinator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: coordinator
    spec:
      serviceAccountName: resurgo
      # Its variables would begin with RESURGO_, as config keys do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: coordinator
          image: resurgo:0.1.0
          args: [coordinator]
          env:
            - name: RESURGO_CONFIG
              value: /etc/resurgo/resurgo.toml
          envFrom:
            - secretRef:
                name: resurgo-tokens
          ports:
            - name: grpc
              containerPort: 7411
            - name: http
              containerPort: 7413
          # A failed database makes it not ready. Only a stuck process is restarted.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/resurgo
              readOnly: true
            - name: home
              mountPath: /var/lib/resurgo
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: resurgo-config
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: resurgo-coordinator
spec:
  selector:
    app.kubernetes.io/component: coordinator
  ports:
    - name: grpc
      port: 7411
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
    - name: http
      port: 7413
      targetPort: http
